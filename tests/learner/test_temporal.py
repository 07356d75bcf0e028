import weakref
from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pytest
import skimage.data

from unsal.learner.model import Prediction
from unsal.learner.temporal import predict_sequence

HEIGHT, WIDTH = 72, 96
SCENES = skimage.data.coffee()[::2, ::2] // 2, skimage.data.chelsea() // 2 + 40


@dataclass
class Frame:
    pixels: np.ndarray


def create_frame(index, scene=0):
    """Return a bright textured square that moves over a darker, panning background."""
    pixels = SCENES[scene][60 : 60 + HEIGHT, 100 + index : 100 + index + WIDTH].copy()
    left = 8 + 2 * index if scene == 0 else 8
    pixels[20:52, left : left + 32] = 192 + skimage.data.astronaut()[100:228:4, 160:288:4] // 4
    return Frame(pixels)


def predict_bright(pixels):
    return Prediction((pixels[..., 0] >= 192).astype(np.float32), 1.0)


def compute_errors(results):
    return [np.abs(prediction.map - predict_bright(frame.pixels).map).mean() for frame, prediction in results]


@pytest.mark.parametrize(("frame_count", "pass_count"), [(0, 0), (1, 1), (2, 2), (9, 3), (11, 4)])
def test_flow_replaces_the_network_between_keyframes(frame_count, pass_count):
    frames, predict = [create_frame(index) for index in range(frame_count)], Mock(side_effect=predict_bright)
    results = list(predict_sequence(predict, frames, 4))
    assert [id(frame) for frame, _ in results] == list(map(id, frames))
    assert max(compute_errors(results), default=0) < 0.01 and predict.call_count == pass_count


def test_one_wrong_keyframe_is_corrected():
    frames = [create_frame(index) for index in range(9)]

    def predict(pixels):
        return (
            Prediction(np.zeros((HEIGHT, WIDTH), np.float32), 0)
            if pixels is frames[4].pixels
            else predict_bright(pixels)
        )

    assert max(compute_errors(predict_sequence(predict, frames, 2))) < 0.05  # the square's area is 0.15


@pytest.mark.parametrize("scenes", ["000111111", "000000011", "001000000"])
def test_scene_cut_does_not_smear(scenes):
    frames = [create_frame(12 + index, int(scene)) for index, scene in enumerate(scenes)]
    assert max(compute_errors(predict_sequence(predict_bright, frames, 4))) < 0.01


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (700, 41)])
def test_constant_soft_map_is_unchanged_at_any_size(size):
    frames, prediction = [Frame(np.zeros((*size, 3), np.uint8))] * 4, Prediction(np.full(size, 0.3, np.float32), 0.5)
    for _, result in predict_sequence(lambda pixels: prediction, frames, 2):
        np.testing.assert_allclose(result.map, prediction.map, atol=1e-5)


def test_earlier_frames_are_released():
    references = []

    def generate_frames():
        for _ in range(30):
            references.append(weakref.ref(frame := Frame(np.zeros((8, 8, 3), np.uint8))))
            yield frame

    for _ in predict_sequence(predict_bright, generate_frames(), 4):
        assert sum(reference() is not None for reference in references) <= 9
