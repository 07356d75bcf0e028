"""Polygons and brush regions of random masks, against the libraries that read them."""

import cv2
import numpy as np
import pytest
from label_studio_sdk.converter import brush
from pycocotools import mask as rle

from unsal.storage.annotations.brush import decode_brush, encode_brush
from unsal.storage.annotations.polygons import fill_centre_polygons, trace_centre_polygons, trace_edge_polygons

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture(params=[(1, 1), (1, 9), (9, 1), (37, 53), (60, 45)])
def masks(request):
    generator = np.random.default_rng(0)
    masks = [generator.random(request.param) < density for density in (0, 0.01, 0.3, 0.5, 0.7, 0.9, 0.99, 1)]
    for mask in masks:
        mask[-1, -1] = True
    return masks


def count_objects(mask):
    return cv2.connectedComponents(mask.astype(np.uint8))[0] - 1


def test_edge_polygons_are_exact_and_one_for_each_object(masks):
    for mask in masks:
        polygons = [polygon.ravel().tolist() for polygon in trace_edge_polygons(mask)]
        assert len(polygons) == count_objects(mask)
        assert min(map(len, polygons)) >= 8
        np.testing.assert_array_equal(rle.decode(rle.merge(rle.frPyObjects(polygons, *mask.shape))), mask)


def test_centre_polygons_are_exact_and_one_for_each_object(masks):
    for mask in masks:
        polygons = trace_centre_polygons(mask)
        assert len(polygons) == count_objects(mask)
        np.testing.assert_array_equal(fill_centre_polygons(polygons, mask.shape), mask)


def test_brush_regions_agree_with_label_studio(masks):
    for mask in masks:
        samples = np.repeat(mask.ravel() * np.uint8(255), 4)
        np.testing.assert_array_equal(brush.decode_rle(encode_brush(mask)), samples)
        np.testing.assert_array_equal(decode_brush(brush.encode_rle(samples), mask.shape), mask)


def test_brush_run_longer_than_the_length_field_is_split():
    mask = np.ones((200, 200), bool)
    assert brush.decode_rle(encode_brush(mask)).all()


def test_brush_alpha_is_thresholded_at_half_its_maximum():
    samples = np.array([[9, 8, 7, alpha] for alpha in (0, 40, 60, 100)], np.uint8)
    assert decode_brush(brush.encode_rle(samples.ravel()), (1, 4)).tolist() == [[False, False, True, True]]
