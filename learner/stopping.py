"""The label-free rule that decides whether a round is kept, and whether another follows."""

from collections.abc import Mapping, Sequence
from typing import Literal

type Verdict = Literal["moving", "settled", "collapsed", "drifted"]

EMPTY_AREA, FULL_AREA = 0.001, 0.95  # fractions of a photo
MAX_DEGENERATE_FRACTION = 0.5  # of the photos
MAX_AREA_RATIO = 1.3  # to the first round's mean area, in either direction
MIN_AGREEMENT_RATIO = 0.8  # to the first round's agreement
SETTLED_CHANGE = 0.12


def classify_round(
    statistics: Mapping[str, float], previous: Sequence[Mapping[str, float]], *, adaptive: bool
) -> Verdict:
    """Return the verdict on a round. "moving" continues the stage and "settled" ends it; the others drop the round.

    `statistics` holds the means of `predict_with_statistics`, and `previous` those of the kept rounds. Without
    `adaptive`, only a collapse is detected.
    """
    if statistics.get("degenerate", 0) > MAX_DEGENERATE_FRACTION:
        return "collapsed"
    if not adaptive or not previous:
        return "moving"
    area_ratio = (statistics["area"] + EMPTY_AREA) / (previous[0]["area"] + EMPTY_AREA)
    has_lost_agreement = statistics["agreement"] < MIN_AGREEMENT_RATIO * previous[0]["agreement"]
    if has_lost_agreement or not 1 / MAX_AREA_RATIO < area_ratio < MAX_AREA_RATIO:
        return "drifted"
    return "settled" if statistics["change"] < SETTLED_CHANGE else "moving"
