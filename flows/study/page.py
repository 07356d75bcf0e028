"""A study's HTML page: its tables, and the paper's Figures 3 to 5 (PR curves, example maps, changes by round)."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from unsal import handcrafted
from unsal.flows.config.methods import DEFAULT_METHOD, METHODS
from unsal.flows.report import charts
from unsal.flows.report.gallery import Gallery
from unsal.flows.report.pages import check_page_paths, render_template, write_page
from unsal.flows.report.statistics import resize_to_tile, sample_evenly
from unsal.flows.report.strips import join_tiles
from unsal.flows.study.plan import StudyPlan
from unsal.flows.study.results import TABLE_METRICS, StudyResults
from unsal.learner.metrics.saliency import METRIC_TITLES
from unsal.learner.model import Model
from unsal.storage.datasets.collection import Photo
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.masks.aspect_ratio import check_aspect_ratio
from unsal.storage.masks.saliency_maps import read_map_for_scoring
from unsal.storage.masks.true_masks import TrueMask
from unsal.storage.run_records import find_model_file

EXAMPLE_COUNT = 6  # approximate: each set gets at least one example
JPEG_QUALITY = 85
MAP_PALETTE = ("#eab308", "#0f766e", "#f9a8d4", "#92400e", "#a5b4fc", "#86198f")
METHOD_PALETTE = ("#06b6d4", "#a855f7", "#dc2626", "#84cc16")
METHOD_COLOURS = dict(zip((name for name in METHODS if name != DEFAULT_METHOD), cycle(METHOD_PALETTE)))
METHOD_COLOURS[DEFAULT_METHOD] = charts.MODEL_COLOUR


@dataclass(frozen=True)
class Strip:
    name: str
    note: str
    data_url: str  # embeds the image, so that the page is a single file


@dataclass(frozen=True)
class ImageGrid:
    columns: Sequence[str]
    strips: Sequence[Strip]


def write_study_page(results: StudyResults) -> Path:
    """Write WORKSPACE/report/<study>.html, and return its path."""
    page_path = results.plan.workspace.get_page_path(results.name)
    check_page_paths(page_path)
    html = render_template(
        "study.html",
        results=results,
        columns={metric: METRIC_TITLES[metric] for metric in TABLE_METRICS},
        precision_recall_charts=_build_precision_recall_charts(results),
        example_grid=_build_example_grid(results),
        mae_charts=_build_mae_charts(results),
        round_grid=_build_round_grid(results),
    )
    write_page(page_path, html)
    return page_path


def _build_precision_recall_charts(results: StudyResults) -> list[charts.Chart]:
    """Return Figure 3."""
    styles = [
        *((row, colour, "dashed") for row, colour in zip(results.labeller_rows, cycle(charts.LABELLER_COLOURS))),
        *((row, colour, "solid") for row, colour in zip(results.map_rows, cycle(MAP_PALETTE))),
        *((row, METHOD_COLOURS[method_name], "solid") for method_name, row in results.model_rows.items()),
    ]
    return [
        charts.build_precision_recall_chart(
            title, [(row.name, row.scores[title], colour, dash) for row, colour, dash in styles if title in row.scores]
        )
        for title in results.set_sizes
    ]


def _build_example_grid(results: StudyResults) -> ImageGrid:
    """Return Figure 4. Its photos are evenly spaced, so that the selection favours no method."""
    plan = results.plan
    examples = _read_examples(plan)
    images = [pixels for _, _, pixels in examples]
    noisy_maps = [handcrafted.compute_saliency_maps(pixels) for pixels in images]
    # A list, not a dict, because a --maps row may have the name of another column.
    columns: list[tuple[str, Sequence[np.ndarray | None]]] = [("photo", images)]
    truths = {photo_set.title: photo_set.truths for photo_set in plan.sets}
    if plan.sets:
        columns.append(("true mask", [_read_mask(photo, truths[title][photo]) for title, photo, _ in examples]))
    columns += [(labeller.upper(), [maps[labeller] for maps in noisy_maps]) for labeller in handcrafted.LABELLERS]
    for name, maps_by_set in plan.maps.items():
        pairs = ((maps_by_set.get(title, {}), truths[title][photo]) for title, photo, _ in examples)
        columns.append((name, [_read_map(paths[mask], mask) if mask in paths else None for paths, mask in pairs]))
    for row in results.model_rows.values():
        if row.records[0].finished:
            model = Model.load(find_model_file(plan.workspace, row.records[0].name), plan.settings.device)
            model.cast_for_inference()
            columns.append((row.name, [model.predict(pixels).map for pixels in images]))
    strips = [
        Strip(photo.name, title, _encode_strip((column[index] for _, column in columns), pixels.shape))
        for index, (title, photo, pixels) in enumerate(examples)
    ]
    return ImageGrid([name for name, _ in columns], strips)


def _build_mae_charts(results: StudyResults) -> list[charts.Chart]:
    """Return the top of Figure 5: MAE by round, with the baselines as horizontal lines."""
    return [
        charts.build_round_chart(
            results.main_result.record,
            title,
            "MAE: lower is better",
            {
                number: row.scores[title].metrics["mae"]
                for number, row in results.round_rows.items()
                if title in row.scores
            },
            [
                (row.name, row.scores[title].metrics["mae"], METHOD_COLOURS[method_name])
                for method_name, row in results.model_rows.items()
                if METHODS[method_name].is_baseline and title in row.scores
            ],
        )
        for title in results.set_sizes
        if any(title in row.scores for row in results.round_rows.values())
    ]


def _build_round_grid(results: StudyResults) -> ImageGrid | None:
    """Return the bottom of Figure 5: each round's map of the photo with the median confidence."""
    record, job = results.main_result.record, results.plan.main_job
    if not record.rounds:
        return None
    gallery = Gallery(job.workspace, record)
    photos = sorted((photo for photo in gallery.photos if photo.digest), key=lambda item: item.statistics["confidence"])
    median = photos[len(photos) // 2]
    assert job.collection and gallery.labels and median.label_row is not None and median.run_row is not None
    columns: dict[str, np.ndarray | None] = {"photo": gallery.labels.read_photos([median.label_row])[0]}
    source = next(photo for photo in job.collection.photos if photo.name == median.name)
    if source in job.truths:
        columns["true mask"] = _read_mask(source, job.truths[source])
    for round_record in record.rounds:
        columns[round_record.title] = gallery.rounds.read_rows("prediction", round_record.number, [median.run_row])[0]
    strip = Strip(median.name, f"{median.split} split", _encode_strip(columns.values(), median.shape))
    return ImageGrid(list(columns), [strip])


def _read_examples(plan: StudyPlan) -> list[tuple[str, Photo, np.ndarray]]:
    """Return (set title, photo, pixels) for a few readable photos of each set, or of the collection if it has none."""
    collection = plan.main_job.collection
    assert collection
    photos_by_set = {photo_set.title: tuple(photo_set.truths) for photo_set in plan.sets} or {"": collection.photos}
    examples = []
    for title, photos in photos_by_set.items():
        for photo in sample_evenly(photos, math.ceil(EXAMPLE_COUNT / len(photos_by_set))):
            with suppress(UnreadableImage):
                examples.append((title, photo, read_photo(photo.path, min_size=handcrafted.WORKING_SIZE)))
    return examples


def _read_mask(photo: Photo, true_mask: TrueMask) -> np.ndarray | None:
    """Return float32 in [0, 1], or None. Scoring has already logged the unusable masks and maps."""
    with suppress(UnreadableImage):
        check_aspect_ratio(photo.path, true_mask.path)
        return true_mask.read().astype(np.float32)
    return None


def _read_map(path: Path, true_mask: TrueMask) -> np.ndarray | None:
    with suppress(UnreadableImage):
        return read_map_for_scoring(path, true_mask.path) / np.float32(255)
    return None


def _encode_strip(images: Iterable[np.ndarray | None], photo_shape: tuple[int, ...] | None) -> str:
    buffer = io.BytesIO()
    strip = join_tiles([None if image is None else resize_to_tile(image) for image in images], photo_shape)
    Image.fromarray(strip).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
