"""Temporally consistent predictions for a video: the network on keyframes, and optical flow between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain, islice
from typing import Protocol

import cv2
import numpy as np

from unsal.learner.model import Prediction
from unsal.learner.optical_flow import compute_flow, create_thumbnail
from unsal.learner.quality import Quality

KEYFRAME_INTERVALS: dict[Quality, int] = {"fast": 8, "balanced": 4, "best": 2}
MAX_UNMATCHED_RATIO = 0.1  # of the pixels that match neither neighbour, to the object's area; above it, predict
MIN_WEIGHT = 1e-6

type Predict = Callable[[np.ndarray], Prediction]


class Frame(Protocol):
    @property
    def pixels(self) -> np.ndarray:
        """RGB uint8 (H, W, 3), of the same size in every frame."""


@dataclass(frozen=True)
class _Reference:
    """A frame whose map is warped to other frames."""

    thumbnail: np.ndarray
    prediction: Prediction


@dataclass(frozen=True)
class _WeightedMap:
    map: np.ndarray  # at the frame's size
    weight: np.ndarray  # at the thumbnail's size


def predict_sequence[Item: Frame](
    predict: Predict, frames: Iterable[Item], keyframe_interval: int
) -> Iterator[tuple[Item, Prediction]]:
    """Yield each frame with its smoothed map and its confidence, reading at most two keyframe intervals ahead.

    `predict` runs on the first frame, the last, every `keyframe_interval`th, and any that the flow does not explain.
    """
    frames = iter(frames)
    groups = chain(batched(islice(frames, 1), 1), batched(frames, keyframe_interval))  # each ends with a keyframe
    predicted = ((group, _Reference(create_thumbnail(group[-1].pixels), predict(group[-1].pixels))) for group in groups)
    previous, upcoming = None, next(predicted, None)
    while upcoming:
        (group, keyframe), upcoming = upcoming, next(predicted, None)
        references = previous, upcoming[1] if upcoming else None
        neighbours = [_warp_map(reference, keyframe.thumbnail) for reference in references if reference]
        keyframe = replace(keyframe, prediction=_vote_on_map(keyframe.prediction, neighbours))
        if previous:
            yield from _interpolate_frames(predict, previous, group[:-1], keyframe)
        yield group[-1], keyframe.prediction
        previous = keyframe


def _interpolate_frames[Item: Frame](
    predict: Predict, before: _Reference, frames: Sequence[Item], after: _Reference
) -> Iterator[tuple[Item, Prediction]]:
    """Yield the `frames` between two references, by bisection."""
    if not frames:
        return
    index = len(frames) // 2
    thumbnail = create_thumbnail(frames[index].pixels)
    earlier, later = neighbours = [_warp_map(reference, thumbnail) for reference in (before, after)]
    saliency_map = _average_maps(neighbours)
    if np.mean(np.maximum(earlier.weight, later.weight) < 0.5) > MAX_UNMATCHED_RATIO * saliency_map.mean():
        prediction = _vote_on_map(predict(frames[index].pixels), neighbours)
    else:
        closest = before if earlier.weight.mean() > later.weight.mean() else after
        prediction = Prediction(saliency_map, closest.prediction.confidence)
    middle = _Reference(thumbnail, prediction)
    yield from _interpolate_frames(predict, before, frames[:index], middle)
    yield frames[index], prediction
    yield from _interpolate_frames(predict, middle, frames[index + 1 :], after)


def _warp_map(reference: _Reference, thumbnail: np.ndarray) -> _WeightedMap:
    flow = compute_flow(thumbnail, reference.thumbnail)
    return _WeightedMap(flow.warp_image(reference.prediction.map), flow.match)


def _vote_on_map(prediction: Prediction, neighbours: Sequence[_WeightedMap]) -> Prediction:
    """Replace the map by a soft majority of itself and `neighbours`. A value on which they agree is unchanged."""
    if not neighbours:
        return prediction
    votes = [_WeightedMap(prediction.map, np.ones_like(neighbours[0].weight)), *neighbours]
    mean = _average_maps(votes)
    spread = _average_maps([replace(vote, map=cv2.absdiff(vote.map, mean)) for vote in votes])
    shift = np.clip(mean - 0.5, -spread, spread)  # the mean alone would leave each map's errors as translucent regions
    return replace(prediction, map=np.clip(mean + shift, 0, 1))


def _average_maps(maps: Sequence[_WeightedMap]) -> np.ndarray:
    weights = np.stack([weighted.weight for weighted in maps]) + MIN_WEIGHT
    mean = np.zeros_like(maps[0].map)
    for weight, weighted in zip(weights / weights.sum(axis=0), maps, strict=True):
        cv2.accumulateProduct(cv2.resize(weight, mean.shape[::-1]), weighted.map, mean)
    return mean.clip(0, 1, out=mean)
