"""The image that is logged for a round: a grid of sample photos and their maps."""

import cv2
import numpy as np

from unsal.flows.training.dataset import TrainingDataset
from unsal.storage.images.colour_map import apply_colour_map
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.store.rounds import RoundStore

TILE_SIZE = 144
PHOTO_COUNT = 8


def render_round_image(dataset: TrainingDataset, round_store: RoundStore, round_number: int) -> np.ndarray:
    """Return RGB uint8 with a row for each sample photo: the photo, its noisy maps, and the round's maps."""
    rows = np.unique(np.linspace(0, len(dataset.entries) - 1, PHOTO_COUNT).astype(int)).tolist()
    columns = {"photo": dataset.read_field("photo", rows)}
    if dataset.labellers:
        noisy_maps = convert_to_uint8(dataset.read_field("noisy", rows))
        columns |= {name.upper(): noisy_maps[:, index] for index, name in enumerate(dataset.labellers)}
    for name in ("refined", "prediction"):
        if name in round_store.arrays:
            columns[name] = convert_to_uint8(round_store.read_rows(name, round_number, rows))
    if "variance" in round_store.arrays:
        variance = round_store.read_rows("variance", round_number, rows)
        maximum = max(float(variance.max()), 1e-9)
        columns[f"variance to {maximum:.2g}"] = apply_colour_map(variance, maximum)
    return np.hstack([_render_column(title, images) for title, images in columns.items()])


def _render_column(title: str, images: np.ndarray) -> np.ndarray:
    heading = np.full((22, TILE_SIZE, 3), 255, np.uint8)
    cv2.putText(heading, title, (2, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 0, 0), 1, cv2.LINE_AA)
    tiles = [cv2.resize(image, (TILE_SIZE, TILE_SIZE), interpolation=cv2.INTER_AREA) for image in images]
    return np.vstack([heading, *(np.broadcast_to(np.atleast_3d(tile), (TILE_SIZE, TILE_SIZE, 3)) for tile in tiles)])
