"""The contents of a photo directory: its photos, their true masks and their splits."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from unsal.storage.datasets.listing import Listing, list_files
from unsal.storage.datasets.names import get_suffix, pair_pngs_with_jpegs, strip_image_suffix
from unsal.storage.datasets.pairing import MaskFile, find_masks, resemble_masks
from unsal.storage.datasets.split_lists import SPLITS, Split
from unsal.storage.datasets.splits import ComputeDigests, assign_splits
from unsal.storage.digests import compute_file_digests
from unsal.storage.errors import InputError
from unsal.storage.formatting import format_examples
from unsal.storage.images.encoding import read_tags
from unsal.storage.images.files import IMAGE_SUFFIXES
from unsal.storage.locations import is_file, is_url, parse_location

# Files that accompany photos and are clearly not images, so they are not reported as skipped.
_SIDECAR_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".lst", ".json", ".xml", ".yaml", ".mat", ".xmp", ".aae"}


@dataclass(frozen=True)
class Photo:
    name: str  # POSIX path relative to the collection's root
    path: Path
    mask_path: Path | None  # of the true mask
    split: Split

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Collection:
    root: Path
    photos: tuple[Photo, ...]  # sorted by name
    skipped: tuple[tuple[str, str], ...]  # name and reason
    notes: tuple[str, ...] = ()
    other_files: tuple[str, ...] = ()  # the names of all files that are not images

    def format_summary(self, *, with_splits: bool = True) -> str:
        """Return lines that count the photos, the skipped files and, with `with_splits`, the true masks and splits."""
        lines = [f"Photos: {len(self.photos):,} in {self.root}"]
        if with_splits:
            sizes = Counter(photo.split for photo in self.photos)
            lines.append(f"True masks: {sum(photo.mask_path is not None for photo in self.photos):,}")
            lines += ["Splits: " + ", ".join(f"{sizes[split]:,} {split}" for split in SPLITS), *self.notes]
        names_by_reason = defaultdict(list)
        for name, reason in self.skipped:
            names_by_reason[reason].append(name)
        lines += [f"Skipped, {reason}: {_format_count(names)}" for reason, names in names_by_reason.items()]
        return "\n".join(lines)


def scan_collection(
    path: Path | str, *, seed: int = 0, with_splits: bool = True, compute_digests: ComputeDigests = compute_file_digests
) -> Collection:
    """Return the photos below the directory `path`, or the single photo `path`. Raises InputError if there is none.

    Without `with_splits`, every split is "train". Photos are not validated: a corrupt one raises when it is read.
    """
    path = parse_location(path).absolute()
    if is_file(path):
        root, listing = path.parent, Listing([path.name] if get_suffix(path.name) in IMAGE_SUFFIXES else [])
    else:
        root, listing = path, list_files(path)
    image_names = _exclude_unsal_outputs(root, listing.image_names)
    masks = find_masks(root, image_names)
    names = sorted(set(image_names) - {mask.name for mask in masks})
    mask_paths, skipped = _select_masks(root, masks)
    skipped += [(name, "written by unsal") for name in set(listing.image_names) - set(image_names)]
    skipped += [
        (name, "not a supported image") for name in listing.other_names if get_suffix(name) not in _SIDECAR_SUFFIXES
    ]
    skipped = sorted(skipped + listing.skipped)
    if not names:
        detail = ": ".join(skipped[0]) if skipped else f"looked for {' '.join(sorted(IMAGE_SUFFIXES))}"
        raise InputError(f"no photos in {path} ({detail})")
    splits, notes = assign_splits(root, names, listing.other_names, seed, compute_digests) if with_splits else ({}, [])
    if pngs := list(pair_pngs_with_jpegs(names)):
        notes += [f"Named like a JPEG, but read as a photo since not grey or not of its size: {_format_count(pngs)}"]
    photos = tuple(Photo(name, root / name, mask_paths.get(name), splits.get(name, "train")) for name in names)
    return Collection(root, photos, tuple(skipped), tuple(notes), tuple(listing.other_names))


def find_true_masks(directory: Path | str) -> dict[str, Path]:
    """Return the masks of a data set or of a directory of masks, by path within the mask directory, without suffix.

    Raises InputError if there is no mask, or if masks of different photos have the same key.
    """
    root = parse_location(directory)
    image_names = _exclude_unsal_outputs(root, list_files(root).image_names)
    masks = find_masks(root, image_names)
    if not masks and resemble_masks(root, image_names):
        masks = [MaskFile(name, strip_image_suffix(name)) for name in image_names]
    if not masks:
        raise InputError(f"no true masks in {root}: colour photos and PNGs that unsal wrote do not count")
    masks_by_key: dict[str, MaskFile] = {}
    for mask in masks:
        first = masks_by_key.setdefault(mask.key, mask)
        if first is not mask and not (mask.photo_names and mask.photo_names == first.photo_names):
            raise InputError(f"{root} has two masks named {mask.key}, {first.name} and {mask.name}: specify one set")
    return {key: root / masks_by_key[key].name for key in sorted(masks_by_key)}


def _exclude_unsal_outputs(root: Path, names: list[str]) -> list[str]:
    """Return `names` without unsal's results. On S3, where each check is a request, only PNGs are checked."""
    return [name for name in names if (is_url(root) and get_suffix(name) != ".png") or not read_tags(root / name)]


def _select_masks(root: Path, masks: list[MaskFile]) -> tuple[dict[str, Path], list[tuple[str, str]]]:
    """Return the first mask's path by photo name, and the name of every other mask with the reason to skip it."""
    mask_paths: dict[str, Path] = {}
    skipped = []
    for name, _, photo_names in masks:
        if len(photo_names) != 1:
            skipped.append((name, "mask that fits several photos" if photo_names else "mask without a photo"))
        elif mask_paths.setdefault(photo_names[0], root / name) != root / name:
            skipped.append((name, "second mask of a photo"))
    return mask_paths, skipped


def _format_count(names: list[str]) -> str:
    return f"{len(names):,} ({format_examples(names)})"
