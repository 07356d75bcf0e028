"""A run's report: one HTML file that embeds everything except the gallery's strips."""

import math
from collections import Counter
from pathlib import Path

from unsal.flows.evaluation.tables import METRIC_TITLES
from unsal.flows.report import charts
from unsal.flows.report.gallery import PHOTO_STATISTICS, Gallery, GalleryPhoto
from unsal.flows.report.pages import check_page_paths, render_template, write_page
from unsal.flows.report.statistics import compute_agreement_matrix
from unsal.flows.report.strips import StripWriter
from unsal.learner.metrics.saliency import MEASURES
from unsal.storage.images.colour_map import COLOUR_MAP
from unsal.storage.run_records import RunRecord
from unsal.storage.workspace import Workspace


def write_report(workspace: Workspace, record: RunRecord) -> Path:
    """Write WORKSPACE/report/<run>.html, with its strips in the directory <run> beside it, and return its path.

    Raises InputError if a file that unsal did not write is at either path.
    """
    page_path, strip_directory = workspace.get_page_path(record.name), workspace.report / record.name
    check_page_paths(page_path, strip_directory)
    strips = StripWriter(Gallery(workspace, record), strip_directory)
    write_page(page_path, render_report(strips, strips.write_strips()))
    return page_path


def render_report(strips: StripWriter, file_names: list[str]) -> str:
    """Return the report's HTML. `file_names` names the strip of each photo in `strips.gallery`."""
    gallery = strips.gallery
    rows = [_build_row(photo, file_name) for photo, file_name in zip(gallery.photos, file_names, strict=True)]
    return render_template(
        "report.html",
        record=gallery.record,
        gallery=gallery,
        strips=strips,
        metric_titles=METRIC_TITLES,
        measures=MEASURES,
        charts=charts,
        agreement=compute_agreement_matrix(gallery),
        column_counts=Counter(column.round for column in strips.round_columns),
        gradient=", ".join(f"rgb({red} {green} {blue})" for red, green, blue in COLOUR_MAP[::15]),
        listing={"folder": gallery.record.name, "fields": ["name", "file", "split", *PHOTO_STATISTICS], "rows": rows},
    )


def _build_row(photo: GalleryPhoto, file_name: str) -> list[str | float | None]:
    values = (photo.statistics.get(key, math.nan) for key in PHOTO_STATISTICS)
    return [photo.name, file_name, photo.split, *(float(f"{x:.4g}") if math.isfinite(x) else None for x in values)]
