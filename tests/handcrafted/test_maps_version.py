import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data

from unsal import handcrafted

THUMBNAILS = json.loads(Path(__file__).with_name("map-thumbnails.json").read_bytes())


@pytest.mark.parametrize("photo_name", ["astronaut", "coffee"])
def test_maps_match_the_thumbnails_of_maps_version(photo_name):
    """If this fails after an intended change, set a new MAPS_VERSION and store the new 4 x 4 thumbnails under it."""
    expected = THUMBNAILS[handcrafted.MAPS_VERSION]
    for labeller, saliency_map in handcrafted.compute_saliency_maps(getattr(skimage.data, photo_name)()).items():
        thumbnail = cv2.resize(saliency_map, (4, 4), interpolation=cv2.INTER_AREA)
        key = f"{photo_name} {labeller}"
        np.testing.assert_allclose(thumbnail.ravel(), expected[key], atol=0.002, err_msg=key)
