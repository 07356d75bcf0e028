"""The stored state of a run. A step may be interrupted and repeated: saving the record commits it."""

import shutil
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import torch

from unsal.flows.jobs.disk_space import check_disk_space
from unsal.flows.jobs.identity import compute_run_name, dump_revision, restore_revision
from unsal.flows.jobs.job import Job
from unsal.flows.training.dataset import TrainingDataset, load_dataset
from unsal.learner.model import Model
from unsal.learner.networks import build_network
from unsal.storage.default_run import mark_requested, update_latest_link
from unsal.storage.run_records import RoundRecord, RunRecord, UpdateRecord, load_run_records
from unsal.storage.store.labels import PHOTO_COLUMNS
from unsal.storage.store.rounds import RoundStore
from unsal.storage.store.run_files import check_group_is_replaceable
from unsal.storage.workspace import ROUND_FILENAME


class Run:
    """The record, round arrays and weights files of the run that a job's photos, method and settings identify."""

    def __init__(self, job: Job, dataset: TrainingDataset | None = None, update: UpdateRecord | None = None) -> None:
        """Reopen the run, or create it. Raise InputError if its remaining work does not fit on the disk."""
        self.workspace, self._device = job.workspace, job.settings.device
        self.dataset = dataset = dataset or load_dataset(job)
        self.stages = job.method.build_stages(job.settings, len(dataset.train_indices), len(dataset.labellers))
        name = compute_run_name(job.settings, job.method, self.stages[0].network_config, dataset.fingerprint)
        stored_record = load_run_records(self.workspace).get(name)
        self.record = stored_record or RunRecord(
            name=name,
            method=job.method.name,
            settings=job.method.select_settings(job.settings) | dump_revision(self.stages[0].network_config),
            fingerprint=dataset.fingerprint,
            photo_directory=dataset.photo_directory,
            version=version("unsal"),
            created=datetime.now(UTC),
            update=update,
        )
        self.stages = restore_revision(self.stages, self.record)
        self.required_bytes = check_disk_space(job, len(dataset.entries), *self._get_remaining_work(), run_name=name)
        if stored_record:
            self.store = RoundStore(self.workspace.store, name, writable=True)
            dataset.reorder_entries(self.store.read_column("digest"), self.store.read_column("split"))
            self.store.rename_photos([entry.image for entry in dataset.entries])
            self._remove_stale_files()
        else:
            check_group_is_replaceable(self.workspace.store, name)
            columns = {column: [getattr(entry, column) for entry in dataset.entries] for column in PHOTO_COLUMNS}
            self.store = RoundStore.create(self.workspace.store, name, columns)
            self.store.group.update_attributes(self.record.get_store_attributes())
        self.record.photo_directory = dataset.photo_directory
        mark_requested(self.workspace, self.record)

    @property
    def round_number(self) -> int:
        """The number, from 1, of the first round that is not committed."""
        return len(self.record.rounds) + 1

    @property
    def checkpoint_path(self) -> Path:
        return self.workspace.runs / self.record.name / f"round-{self.round_number}.checkpoint"

    def find_next_stage(self) -> int | None:
        """Return the index in `stages` of the next round, or None if no round is left."""
        if self.record.finished or (self.record.rounds and not self.record.kept_rounds):
            return None
        for index, stage in enumerate(self.stages):
            verdicts = [round_record.verdict for round_record in self.record.rounds if round_record.stage == index]
            if len(verdicts) < stage.max_rounds and all(verdict == "moving" for verdict in verdicts):
                return index
        return None

    def load_model(self) -> Model:
        """Return the model of the last kept round."""
        return Model.load(self._get_weights_path(self.record.kept_rounds[-1].number), self._device)

    def commit_round(self, round_record: RoundRecord, model: Model) -> None:
        """Append `round_record` to the saved record, after saving `model` if the round is kept."""
        path, update = self._get_weights_path(round_record.number), self.record.update
        if update and not update.new_correction_count:  # byte for byte, so that the parent's masks stay valid
            shutil.copyfile(self.workspace.get_model_path(update.parent), path)
        elif round_record.is_kept:
            model.save(path)
        self.record.rounds.append(round_record)
        self.record.save(self.workspace)
        self._remove_stale_files()

    def finish(self) -> None:
        """Make the last kept round the run's model, and mark the run as finished."""
        final_round = self.record.kept_rounds[-1].number
        shutil.copyfile(self._get_weights_path(final_round), self.workspace.get_model_path(self.record.name))
        self.store.group.attrs["final_round"] = final_round
        self.record.finished = datetime.now(UTC)
        self.record.save(self.workspace)
        update_latest_link(self.workspace)
        self._remove_stale_files()

    def _get_remaining_work(self) -> tuple[int, int]:
        """Return the number of remaining rounds, and the size in bytes of the weights that they write."""
        if self.record.finished:
            return 0, 0
        with torch.device("meta"):  # allocates no memory
            weight_bytes = build_network(self.stages[0].network_config).weight_bytes
        return sum(stage.max_rounds for stage in self.stages) - len(self.record.rounds), weight_bytes

    def _get_weights_path(self, round_number: int) -> Path:
        if self.record.finished:
            return self.workspace.get_model_path(self.record.name)
        return self.checkpoint_path.with_name(f"round-{round_number}.safetensors")

    def _remove_stale_files(self) -> None:
        weights_paths = [self._get_weights_path(last.number) for last in self.record.kept_rounds[-1:]]
        for path in self.checkpoint_path.parent.glob("round-*"):
            if path not in (*weights_paths, self.checkpoint_path) and ROUND_FILENAME.fullmatch(path.name):
                path.unlink()
