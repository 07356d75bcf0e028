"""The computing steps of an update's rounds, which start from the parent's model and leave its encoder frozen."""

from dataclasses import asdict, replace

from unsal.flows.jobs.update import UpdateJob
from unsal.flows.runtime.console import logger, show_progress
from unsal.flows.runtime.observer import mark_stage
from unsal.flows.training.corrections import CorrectedDataset
from unsal.flows.training.driver import RoundDriver
from unsal.flows.training.run import Run
from unsal.learner import rounds
from unsal.learner.adaptation import Adapter, count_views
from unsal.learner.model import Model
from unsal.learner.networks import Network
from unsal.learner.trainer import EpochLosses
from unsal.storage.run_records import ValidationRecord


class UpdateDriver(RoundDriver):
    def __init__(self, job: UpdateJob, dataset: CorrectedDataset) -> None:
        super().__init__(job, Run(job, dataset, dataset.update))
        self.dataset = dataset
        if not dataset.new_digests:
            self.run.stages = [replace(stage, max_rounds=1) for stage in self.run.stages]

    def load_teacher(self, stage: rounds.Stage) -> Network:
        parent_path = self.run.workspace.get_model_path(self.dataset.update.parent)
        model = self.run.load_model() if self.run.record.kept_rounds else Model.load(parent_path, self.settings.device)
        model.network.backbone.requires_grad_(False)
        return model.network

    def build_student(self, stage: rounds.Stage, teacher: Network) -> Network:
        """Continue with the parent's network, whichever stage produced it."""
        return teacher

    @mark_stage("train round {self.run.round_number}")
    def train_network(self, stage: rounds.Stage, network: Network) -> list[EpochLosses]:
        """Train `network` in place if there are new corrections. The first round adds its validation to the record."""
        dataset, update = self.dataset, self.run.record.update
        assert update
        if not dataset.new_digests:
            return []
        corrected = dataset.corrected_indices
        others = [index for index in dataset.train_indices if dataset.entries[index].digest not in update.corrections]
        keeps_pseudo_labels = not update.validation or update.validation.keeps_pseudo_labels
        trusted = self.select_trusted(others, stage.method.trusted_fraction) if keeps_pseudo_labels else []
        method = stage.method.replace_photo_with_tokens() if self.token_cache else stage.method
        new_indices = [index for index in corrected if dataset.entries[index].digest in dataset.new_digests]
        round_number = self.run.round_number
        with show_progress(f"Round {round_number}: training", count_views(len(corrected))) as advance:
            adapter = Adapter(method, self.tensors, corrected, trusted, (self.settings.seed, round_number), advance)
            if round_number > 1:
                return adapter.train_on_all(network)
            losses, validation = adapter.train_with_validation(network, new_indices)
        if validation:
            update.validation = ValidationRecord(**asdict(validation), is_worse=validation.is_worse)
            if not validation.keeps_pseudo_labels:
                logger.info("The corrections contradict the parent's masks, so the model learns from them alone")
        return losses

    def predict_photos(self, stage: rounds.Stage, network: Network) -> dict[str, float]:
        """Omit `degenerate`: a corrected target may be absent from most photos, whatever the labellers find."""
        statistics = super().predict_photos(stage, network)
        return {name: value for name, value in statistics.items() if name != "degenerate"}
