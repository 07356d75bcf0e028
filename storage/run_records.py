"""The record of a run, in WORKSPACE/runs/<run>/run.json. A round is complete once it is saved there."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError
from unsal.storage.workspace import Workspace

FORMAT_VERSION = 1
RECORD_FILENAME = "run.json"
REMOVED_FILENAME = "removed.json"  # the record of a run whose files are being deleted
_JSON_KEYS = {"metrics": "numbers", "statistics": "figures", "photo_directory": "folder"}


class _Record(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """A model whose fields are stored under their own names, except for those in `_JSON_KEYS`."""

    model_config = ConfigDict(alias_generator=lambda name: _JSON_KEYS.get(name, name))


class SetScores(_Record):
    """The scores of one method on one set."""

    metrics: dict[str, float]  # each metric, and the photo count under `images`
    precision: list[float] = []  # only for saliency
    recall: list[float] = []


class ScoredSet(_Record):
    """The scores on a set of photos with true masks. `labellers` is empty for runs that use no noisy maps."""

    fingerprint: str
    trained_on: int  # the number of its photos that are also training photos
    labellers: dict[str, SetScores] = {}
    rounds: dict[int, SetScores] = {}


class RoundRecord(_Record):
    number: int
    stage: int
    network: str
    verdict: str  # a learner.stopping.Verdict
    statistics: dict[str, float]  # means over the run's photos
    losses: list[float]
    valid_losses: list[float]
    seconds: float

    @property
    def is_kept(self) -> bool:
        return self.verdict not in ("collapsed", "drifted")

    @property
    def title(self) -> str:
        return f"round {self.number}" + ("" if self.is_kept else " (dropped)")


class ValidationRecord(_Record):
    """Mean IoU on corrections that were held out of training."""

    correction_count: int
    parent_iou: float
    iou: float
    keeps_pseudo_labels: bool  # whether the parent's predictions stay the labels of the other photos
    is_worse: bool


class UpdateRecord(_Record):
    """What a run of `unsal update` adds to its `parent`."""

    parent: str
    corrections: dict[str, str]  # mask digests by photo digest, including those that the parent has learnt
    new_correction_count: int
    validation: ValidationRecord | None = None

    @property
    def is_worse(self) -> bool:
        return bool(self.validation and self.validation.is_worse)

    def describe_outcome(self) -> str:
        """Return what the run has learnt from and how it compares with its parent, as sentences."""
        text = f"It continues {self.parent}. Corrections: {len(self.corrections):,}"
        text += f", of which {self.new_correction_count:,} new." if self.new_correction_count else ", none of them new."
        if validation := self.validation:
            text += (
                f" On {validation.correction_count:,} held out of training, its IoU is {validation.iou:.3f}, "
                f"and its parent's {validation.parent_iou:.3f}."
            )
        return text + (" That is worse, so it has not become the default run." if self.is_worse else "")


class RunRecord(_Record):
    format: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid4().hex)  # distinguishes runs of one name on a shared MLflow server
    name: str
    method: str
    settings: dict[str, Any]
    fingerprint: str
    photo_directory: str | None
    rounds: list[RoundRecord] = []
    sets: dict[str, ScoredSet] = {}
    version: str = "0.1.0"  # of the unsal that created the run; that release stored neither this nor `created`
    created: datetime | None = None
    finished: datetime | None = None
    requested: datetime | None = None  # when a command last requested this run
    selected: datetime | None = None  # when `unsal runs use` last named this run, or its update succeeded
    update: UpdateRecord | None = None

    @property
    def kept_rounds(self) -> list[RoundRecord]:
        """The rounds that were not dropped. The last of them produced the run's model."""
        return [round_record for round_record in self.rounds if round_record.is_kept]

    @property
    def revision(self) -> int:
        """The revision of the papers' equations with which the run was started."""
        return self.settings.get("revision", 1)

    @property
    def split_seed(self) -> int:
        """The seed of the validation split and of the `max_photos` sample."""
        return self.settings["seed"] if (seed := self.settings.get("split_seed")) is None else seed

    @property
    def date(self) -> datetime | None:
        """When the run began, or the nearest time that a record of release 0.1.0 has."""
        return self.created or self.finished or self.requested

    def save(self, workspace: Workspace) -> None:
        with write_atomically(workspace.runs / self.name / RECORD_FILENAME) as temporary_path:
            temporary_path.write_text(self.model_dump_json(), encoding="utf-8")

    def get_store_attributes(self) -> dict[str, Any]:
        """Return the attributes of the run's group in the store. `date` is in ISO 8601 format."""
        return {
            "method": self.method,
            "settings": self.settings,
            "seed": self.settings.get("seed"),
            "date": self.date.isoformat(timespec="seconds") if self.date else None,
            "version": self.version,
            **self.get_lineage(),
        }

    def get_lineage(self) -> dict[str, Any]:
        """Return an update's `parent` and its number of `corrections`. The dict is empty for any other run."""
        return {"parent": self.update.parent, "corrections": len(self.update.corrections)} if self.update else {}

    def get_score_rows(self) -> list[dict[str, Any]]:
        """Return the rows of the score table: for each set, its labellers and then its rounds."""
        rows = []
        for name, scored_set in self.sets.items():
            title = f"{name} ({scored_set.trained_on} trained on)" if scored_set.trained_on else name
            methods = {labeller.upper(): scores for labeller, scores in scored_set.labellers.items()}
            methods |= {self.rounds[number - 1].title: scores for number, scores in scored_set.rounds.items()}
            for method, scores in methods.items():
                rows.append({"set": title, "method": method, **scores.metrics, "images": int(scores.metrics["images"])})
        return rows


def load_run_records(workspace: Workspace, filename: str = RECORD_FILENAME) -> dict[str, RunRecord]:
    """Return every run's record by run name. Raises InputError if one is damaged or has a newer format."""
    records = {path.parent.name: _read_record(path) for path in sorted(workspace.runs.glob(f"*/{filename}"))}
    return {name: record for name, record in records.items() if name == record.name}  # not a user's backup copy


def _read_record(path: Path) -> RunRecord:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] <= FORMAT_VERSION:
            return RunRecord.model_validate(fields)
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path} is damaged: restore it, or move its directory out of the workspace") from None
    raise InputError(f"{path} has format {fields['format']}, which needs a newer unsal")


def find_default_run(workspace: Workspace) -> RunRecord | None:
    """Return the finished run that was last selected or, with method `rounds`, last requested or finished."""
    events = [
        (time, record)
        for record in load_run_records(workspace).values()
        for time in (record.selected, *((record.requested, record.finished) if record.method == "rounds" else ()))
        if record.finished and time
    ]
    return max(events, key=lambda event: event[0])[1] if events else None


def find_finished_run(workspace: Workspace, name: str | None = None) -> RunRecord:
    """Return the finished run called `name`, or else the default run, or raise InputError."""
    runs = {record.name: record for record in load_run_records(workspace).values() if record.finished}
    if not (record := runs.get(name) if name else find_default_run(workspace)):
        description = f"run called {name!r}" if name else "'rounds' run"
        advice = f"choose from {', '.join(runs)}" if runs else "make one with 'unsal run', or name another workspace"
        raise InputError(f"{workspace.root} has no finished {description}: {advice}")
    return record


def find_model_file(workspace: Workspace, run_or_file: str | None = None) -> Path:
    """Return `run_or_file` if it is a file, or else the model of the run that `find_finished_run` selects."""
    if run_or_file and Path(run_or_file).is_file():
        return Path(run_or_file)
    return workspace.get_model_path(find_finished_run(workspace, run_or_file).name)
