"""A matplotlib figure of one photo: its noisy maps, and its label, prediction and variance in each round."""

import difflib
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np
import xarray
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage

from unsal.storage.digests import compute_file_digest
from unsal.storage.errors import InputError
from unsal.storage.formatting import format_examples
from unsal.storage.images.colour_map import COLOUR_MAP
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.locations import parse_location
from unsal.storage.run_records import RunRecord, find_default_run, find_finished_run
from unsal.storage.store.tree import open_tree
from unsal.storage.workspace import Workspace

FIGURE_WIDTH, TITLE_HEIGHT = 9.0, 0.35  # inches
MIN_COLUMN_COUNT = 3
MIN_PHOTO_SIZE = 336
ROUND_TITLES = {"refined": "label", "prediction": "prediction", "variance": "variance"}


def plot_photo(workspace: Workspace, image: str, run_name: str | None = None) -> Figure:
    """Plot what the store holds of the photo called `image`. Raises InputError for an unknown photo or run."""
    tree = open_tree(workspace)
    record = find_finished_run(workspace, run_name) if run_name or "labels" not in tree else find_default_run(workspace)
    label_group = _get_dataset(tree, "labels")
    run_group = _get_dataset(tree, f"runs/{record.name}") if record else None
    entry = _find_photo([group for group in (run_group, label_group) if group], image)
    labels, rounds = _select_photo(label_group, entry), _select_photo(run_group, entry)
    evaluation = _find_evaluation(tree, record, entry) if record else None

    inputs = {"photo": labels.photo.values if labels else _read_photo_file(record, entry)}
    if evaluation and "truth" in evaluation:
        inputs["true mask"] = evaluation.truth.values
    if labels:
        inputs |= {name.upper(): labels.noisy.sel(labeller=name).values for name in labels.labeller.values}
    aspect = float(np.clip(entry.height / entry.width, 0.4, 1.5))
    input_height = aspect * FIGURE_WIDTH / max(len(inputs), MIN_COLUMN_COUNT) + TITLE_HEIGHT
    round_height = 0.9 * aspect * FIGURE_WIDTH / MIN_COLUMN_COUNT + TITLE_HEIGHT
    heights = [input_height, len(record.rounds) * round_height] if record and rounds else [input_height]

    figure = pyplot.figure(figsize=(FIGURE_WIDTH, sum(heights) + TITLE_HEIGHT), layout="constrained")
    input_panel, *round_panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat
    input_axes = input_panel.subplots(1, len(inputs), squeeze=False)[0]
    for axes, (title, pixels) in zip(input_axes, inputs.items(), strict=True):
        _draw_map(axes, pixels, title, aspect)
    title = str(entry.image.item())
    if record and rounds:
        _draw_rounds(round_panels[0], record, rounds, evaluation, aspect)
    if record:
        title += f" in {record.name}" if rounds else f" (not in the rounds of {record.name})"
    figure.suptitle(title, parse_math=False)
    return figure


def _draw_rounds(
    panel: SubFigure, record: RunRecord, rounds: xarray.Dataset, evaluation: xarray.Dataset | None, aspect: float
) -> None:
    """Draw a row for each round. All variances share one scale."""
    fields = [field for field in ROUND_TITLES if field in rounds]
    grid = panel.subplots(len(record.rounds), len(fields), squeeze=False)
    variance_limit = max(float(rounds.variance.max()), 1e-9) if "variance" in rounds else 1
    for row, round_record in zip(grid, record.rounds, strict=True):
        maps = rounds.sel(round=round_record.number)
        notes = {"refined": f", trust {maps.trust.item():.2f}"} if "trust" in maps else {}
        if evaluation and "adaptive_f" in evaluation and round_record.number in evaluation.attrs["scored_rounds"]:
            notes["prediction"] = f", F {evaluation.adaptive_f.sel(round=round_record.number).item():.2f}"
        for axes, field in zip(row, fields, strict=True):
            drawn = _draw_map(axes, maps[field].values, ROUND_TITLES[field] + notes.get(field, ""), aspect)
            if field == "variance":
                drawn.set(cmap=ListedColormap(COLOUR_MAP / 255), clim=(0, variance_limit))
                panel.colorbar(drawn, cax=axes.inset_axes((1.03, 0, 0.04, 1)))
        row[0].set_ylabel(round_record.title)


def _draw_map(axes: Axes, pixels: np.ndarray, title: str, aspect: float) -> AxesImage:
    """Draw RGB uint8 or a map in [0, 1], stretched to the height-to-width ratio `aspect`."""
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize="medium", parse_math=False)
    return axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, origin="upper", extent=(0, 1, 0, aspect))


def _find_photo(datasets: list[xarray.Dataset], image: str) -> xarray.Dataset:
    """Return the row of the first of `datasets` that has `image`, which may omit its directory and suffix if unique."""
    names = sorted({str(name) for dataset in datasets for name in dataset.image.values})
    matches = [name for name in names if image in (PurePosixPath(name).name, PurePosixPath(name).stem)]
    name = matches[0] if len(matches) == 1 and image not in names else image
    for dataset in datasets:
        if name in dataset.indexes["image"]:
            return dataset.sel(image=name)
    suggestions = format_examples(matches or difflib.get_close_matches(image, names, cutoff=0))
    problem = "Several photos are" if matches else "No photo in the store is"
    raise InputError(f"{problem} called {image!r}: give its path within the photo directory, such as {suggestions}")


def _select_photo(dataset: xarray.Dataset | None, entry: xarray.Dataset) -> xarray.Dataset | None:
    """Return the row with the content of `entry`, since its name may have changed or belong to another photo."""
    if dataset is None or not (rows := np.flatnonzero(dataset.digest.values == entry.digest.item())).size:
        return None
    return dataset.isel(image=max(rows, key=lambda row: dataset.image.values[row] == entry.image.item()))


def _get_dataset(tree: xarray.DataTree, path: str) -> xarray.Dataset | None:
    return tree[path].to_dataset() if f"/{path}" in tree.groups else None


def _find_evaluation(tree: xarray.DataTree, record: RunRecord, entry: xarray.Dataset) -> xarray.Dataset | None:
    """Return the photo's true mask and scores from the run's group `training`, or else from a scored set."""
    nodes = (node for node in tree.subtree if node.path.startswith(f"/evaluation/{record.name}/"))  # breadth-first
    photos = (_select_photo(node.to_dataset(), entry) for node in nodes if "scored_rounds" in node.attrs)
    return next(filter(None, photos), None)


def _read_photo_file(record: RunRecord | None, entry: xarray.Dataset) -> np.ndarray:
    """Decode a photo that `labels` lacks. The result is blank if its file is gone or has changed."""
    if record and record.photo_directory:
        with suppress(UnreadableImage, OSError):
            path = parse_location(record.photo_directory) / entry.image.item()
            if compute_file_digest(path) == entry.digest.item():
                return read_photo(path, min_size=MIN_PHOTO_SIZE)
    return np.full((1, 1), np.nan)
