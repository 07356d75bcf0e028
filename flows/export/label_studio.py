"""`unsal export label-studio`: a run's masks as tasks with brush pre-annotations, and their labelling configuration."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from unsal.flows.export.common import write_json
from unsal.flows.export.run_masks import CLASS_NAME, read_run_masks
from unsal.storage.annotations.brush import encode_brush
from unsal.storage.annotations.checksums import CHECKSUM_KEY, PHOTO_KEY
from unsal.storage.annotations.label_studio import LOCAL_FILES_URL, STORAGE_SCHEMES
from unsal.storage.atomic import write_atomically
from unsal.storage.locations import is_url
from unsal.storage.outputs.new_paths import check_new_file
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

LABEL_CONFIG = f"""\
<View>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <BrushLabels name="mask" toName="image">
    <Label value="{CLASS_NAME}" background="#ff3860"/>
  </BrushLabels>
</View>
"""


def get_config_path(tasks_path: Path) -> Path:
    return tasks_path.with_suffix(".label_config.xml")


def export_label_studio(
    workspace: Workspace,
    output_path: Path,
    run_name: str | None = None,
    min_confidence: float | None = None,
    image_url: str | None = None,
    *,
    per_object: bool = False,
) -> int:
    """Write the new files `output_path` and `get_config_path(output_path)`, and return the task count.

    `image_url` is the URL of the photo directory. It defaults to its S3 URL, or to Label Studio's local file storage.
    """
    check_new_file(output_path)
    check_new_file(config_path := get_config_path(output_path))
    record = find_finished_run(workspace, run_name)
    prefix = image_url or _get_default_url(record.photo_directory or "")
    prefix += "" if prefix.endswith(("/", "=")) else "/"
    tasks = []
    for mask in read_run_masks(workspace, record, min_confidence):
        url = prefix + (mask.photo_name if prefix.startswith(STORAGE_SCHEMES) else quote(mask.photo_name))
        results = [_build_result(region, index) for index, region in enumerate(mask.iter_regions(per_object))]
        data = {"image": url, PHOTO_KEY: mask.photo_name, CHECKSUM_KEY: mask.checksum}
        prediction = {"model_version": record.name, "score": mask.confidence, "result": results}
        tasks.append({"data": data, "predictions": [prediction]})
    write_json(output_path, tasks)
    with write_atomically(config_path) as temporary_path:
        temporary_path.write_text(LABEL_CONFIG, encoding="ascii")
    return len(tasks)


def _get_default_url(photo_directory: str) -> str:
    """A local storage must be below Label Studio's document root, so that root is the parent of `photo_directory`."""
    return photo_directory if is_url(photo_directory) else LOCAL_FILES_URL + quote(Path(photo_directory).name)


def _build_result(region: np.ndarray, index: int) -> dict[str, Any]:
    return {
        "id": f"region{index}",
        "type": "brushlabels",
        "from_name": "mask",
        "to_name": "image",
        "original_width": region.shape[1],
        "original_height": region.shape[0],
        "image_rotation": 0,
        "value": {"format": "rle", "rle": encode_brush(region), "brushlabels": [CLASS_NAME]},
    }
