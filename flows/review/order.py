"""The order in which the review page shows photos."""

import math
from collections.abc import Iterable

from unsal.flows.review.photos import ReviewPhoto, get_decision
from unsal.storage.outputs.corrections import CorrectionStore

AREA_OFFSET = 0.01  # so that an uncertain empty mask also ranks high
UNCERTAIN_PER_TYPICAL = 2


def order_photos(photos: Iterable[ReviewPhoto], corrections: CorrectionStore) -> list[ReviewPhoto]:
    """Return the undecided photos and then the decided ones, each in the order of `rank_photos`."""
    return sorted(rank_photos(photos), key=lambda photo: bool(get_decision(corrections.get_revision(photo.digest))))


def rank_photos(photos: Iterable[ReviewPhoto]) -> list[ReviewPhoto]:
    """Return the photos by descending expected error, with every third one from the median onwards.

    Without those typical photos, an update would learn what only the worst ones share.
    """
    ranked = sorted(photos, key=lambda photo: (-_estimate_error(photo), photo.name))
    median = len(ranked) // 2

    def compute_position(rank: int) -> float:
        return rank // UNCERTAIN_PER_TYPICAL if rank < median else rank - median + 0.5

    return [ranked[rank] for rank in sorted(range(len(ranked)), key=compute_position)]


def _estimate_error(photo: ReviewPhoto) -> float:
    """Return the geometric mean of the uncertainty relative to the object, as in IoU, and to the photo, as in MAE."""
    return (1 - (photo.confidence or 0)) * math.sqrt((photo.area or 0) + AREA_OFFSET)
