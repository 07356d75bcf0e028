"""The truth and the training target of each task. `evaluation.task_scoring` has its scores."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from unsal.flows.config.settings import Settings
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.metrics.fixations import Fixations
from unsal.storage.datasets.collection import Collection, Photo
from unsal.storage.datasets.conventions import is_voc_instance_mask
from unsal.storage.datasets.fixations import find_fixations
from unsal.storage.digests import compute_file_digest, compute_fingerprint
from unsal.storage.errors import InputError
from unsal.storage.images.colours import VOID
from unsal.storage.images.files import read_image_size
from unsal.storage.masks.aspect_ratio import check_aspect_ratio
from unsal.storage.masks.true_masks import TrueMask, load_mask_set, read_class_indices


class Task[Truth](ABC):
    """What a network learns to predict. `Truth` is a small handle for one photo's truth, such as a mask's path."""

    truth_name: str  # for messages
    search_hint: str = ""  # for messages: where `find_truths` searches

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def find_truths(self, collection: Collection) -> dict[Photo, Truth]:
        """Return the truth of each photo that has one. Raises InputError if it is invalid or ambiguous."""

    def check_pair(self, photo: Photo) -> None:
        """Raise UnreadableImage unless the headers of `photo` and its truth can be read, and their shapes agree."""
        assert photo.mask_path
        check_aspect_ratio(photo.path, photo.mask_path)

    @abstractmethod
    def compute_digest(self, truth: Truth) -> str:
        """Return a digest of the content of `truth`. It identifies stored runs and scores."""

    @abstractmethod
    def compute_target(self, truth: Truth, grid_size: int) -> np.ndarray:
        """Return the training target, float32 (grid_size, grid_size)."""


class Saliency(Task[TrueMask]):
    truth_name = "true masks"

    def find_truths(self, collection: Collection) -> dict[Photo, TrueMask]:
        mask_set = load_mask_set(photo.mask_path for photo in collection.photos if photo.mask_path)
        return {photo: mask_set[photo.mask_path] for photo in collection.photos if photo.mask_path}

    def compute_digest(self, truth: TrueMask) -> str:
        return truth.compute_digest()

    def compute_target(self, truth: TrueMask, grid_size: int) -> np.ndarray:
        return resize_to_grid(truth.read().astype(np.float32), grid_size)


class Segmentation(Task[Path]):
    truth_name = "class labels"
    search_hint = " (searched for PNGs in SegmentationClass/ or another mask directory)"

    def find_truths(self, collection: Collection) -> dict[Photo, Path]:
        """Read every label file, so that an invalid one fails before training starts."""
        label_paths = {
            photo: photo.mask_path
            for photo in collection.photos
            if photo.mask_path and not is_voc_instance_mask(photo.mask_path.relative_to(collection.root))
        }
        if label_paths and not max(map(self._read_max_class, label_paths.values())):
            raise InputError(
                f"The labels in {collection.root} hold only 0 (background) and {VOID} (void): number the classes "
                "from 1, or use task saliency for black and white masks"
            )
        return label_paths

    def _read_max_class(self, label_path: Path) -> int:
        indices = read_class_indices(label_path)
        max_class = int(indices.max(where=indices != VOID, initial=0))
        if max_class >= (class_count := self.settings.classes):
            raise InputError(
                f"{label_path} has class {max_class}, but setting classes={class_count} allows 0 to {class_count - 1}, "
                f"and {VOID} for void: raise the setting, or store class indices instead of grey levels"
            )
        return max_class

    def compute_digest(self, truth: Path) -> str:
        return compute_file_digest(truth)

    def compute_target(self, truth: Path, grid_size: int) -> np.ndarray:
        return resize_class_indices(read_class_indices(truth), (grid_size, grid_size)).astype(np.float32)


class Fixation(Task[Fixations]):
    truth_name = "fixations"
    search_hint = " (searched fixations.mat and fixations.csv for points inside the photos)"

    def find_truths(self, collection: Collection) -> dict[Photo, Fixations]:
        return {photo: Fixations(*fields) for photo, fields in find_fixations(collection).items()}

    def check_pair(self, photo: Photo) -> None:
        read_image_size(photo.path)  # fixations take their shape from the photo

    def compute_digest(self, truth: Fixations) -> str:
        return compute_fingerprint(truth.coordinates.tolist())

    def compute_target(self, truth: Fixations, grid_size: int) -> np.ndarray:
        return truth.compute_density((grid_size, grid_size)).astype(np.float32)


TASKS: dict[str, type[Task[Any]]] = {"saliency": Saliency, "segmentation": Segmentation, "fixation": Fixation}


def resize_class_indices(indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a uint8 (H, W) array of class indices to `shape` with nearest-neighbour sampling."""
    return cv2.resize(indices, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
