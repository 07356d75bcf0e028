"""The computing steps of a round, which move arrays between a run's storage and `learner`."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import batched, chain, islice

import numpy as np

from unsal.flows.jobs.job import Job
from unsal.flows.runtime.console import show_progress
from unsal.flows.runtime.observer import mark_stage
from unsal.flows.training.run import Run
from unsal.learner import rounds, trainer
from unsal.learner.batching import choose_batch_size
from unsal.learner.data.batches import Batch
from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.data.token_cache import TokenCache
from unsal.learner.devices import select_device
from unsal.learner.distributed import map_over_ranks
from unsal.learner.networks import Network, build_network
from unsal.learner.networks.dino import LinearProbe

ROUND_FIELDS = ("refined", "tokens", "last_prediction", "last_variance")  # differ from round to round
CALIBRATION_PHOTO_COUNT = 32


class RoundDriver:
    """Runs the steps of the current round of `run`. A repeated step resumes from what is stored."""

    def __init__(self, job: Job, run: Run) -> None:
        self.run, self.settings, self.device = run, job.settings, select_device(job.settings.device)
        self.weights = job.method.get_weights_file(job.settings) or True  # True stands for timm's weights
        self.tensors = DeviceDataset(self.read_rows, len(run.dataset.entries), self.device)
        self.token_cache: TokenCache | None = None

    @mark_stage("start round {self.run.round_number}")
    def start_round(self, stage: rounds.Stage) -> Network:
        """Store the round's refined labels, if its method has any, and return the network to train."""
        self.run.store.resize_rounds(self.run.round_number)
        self.tensors.release_fields(ROUND_FIELDS)
        teacher = self.load_teacher(stage)
        if stage.method.relabel_fields:
            self.prepare_encoder(teacher)
            refine = partial(stage.method.refine_labels, teacher)
            self._map_photos("refining labels", refine, stage.method.relabel_fields, marker="trust")
        return self.build_student(stage, teacher)

    def build_student(self, stage: rounds.Stage, teacher: Network) -> Network:
        """Return `teacher` if it is the stage's network, or else a pretrained one that inherits its weights."""
        if teacher.config == stage.network_config:
            return teacher
        network = self.build_pretrained_network(stage)
        network.inherit_weights(teacher)
        return network

    @mark_stage("train round {self.run.round_number}")
    def train_network(self, stage: rounds.Stage, network: Network) -> list[trainer.EpochLosses]:
        """Train `network` in place on the training photos, or on the trusted ones if labels are refined."""
        indices, round_number, schedule = self.run.dataset.train_indices, self.run.round_number, stage.schedule
        if stage.method.relabel_fields:
            indices = self.select_trusted(indices, stage.method.trusted_fraction)
        method = stage.method
        if not network.is_frozen:
            network.quantise_encoder(frozen_only=True)
            self.token_cache = None
        elif self.prepare_encoder(network):
            method = method.replace_photo_with_tokens()
        with show_progress(f"Round {round_number}: training", schedule.epoch_count * schedule.epoch_size) as advance:
            return trainer.train_network(
                network,
                method,
                schedule,
                self.tensors,
                indices,
                self.run.dataset.valid_indices,
                seed=(self.settings.seed, round_number),
                checkpoint=self.run.checkpoint_path,
                on_progress=advance,
            )

    @mark_stage("predict and update variance {self.run.round_number}")
    def predict_photos(self, stage: rounds.Stage, network: Network) -> dict[str, float]:
        """Store the predictions and the updated variance, and return the mean of each statistic."""
        self.prepare_encoder(network)
        predict = partial(rounds.predict_with_statistics, network, stage.method)
        self._map_photos("predicting", predict, rounds.get_prediction_fields(stage.method), marker="confidence")
        means = self.run.store.compute_mean_statistics(self.run.round_number)
        return {name: mean for name, mean in means.items() if name != "trust"}

    def select_trusted(self, indices: Sequence[int], fraction: float) -> list[int]:
        """Return the `fraction` of `indices` whose refined labels have the highest trust."""
        trust = self.run.store.read_rows("trust", self.run.round_number, indices)
        return [indices[index] for index in rounds.select_trusted(trust, fraction)]

    def load_teacher(self, stage: rounds.Stage) -> Network:
        """Return the network of the last kept round, or else the pretrained one."""
        return self.run.load_model().network if self.run.record.kept_rounds else self.build_pretrained_network(stage)

    def build_pretrained_network(self, stage: rounds.Stage) -> Network:
        """Return the stage's network with pretrained weights, calibrated on evenly spaced training photos."""
        network = build_network(stage.network_config, self.weights, seed=self.settings.seed).to(self.device)
        indices = self.run.dataset.train_indices
        sample = indices[:: math.ceil(len(indices) / CALIBRATION_PHOTO_COUNT)]
        network.calibrate(self.tensors.get_batch(sample, ["photo"])["photo"])
        return network

    def prepare_encoder(self, network: Network) -> TokenCache | None:
        """Make `network`, whose encoder is not about to be trained, the source of the field `tokens` if it has any."""
        network.quantise_encoder()
        cache = open_token_cache(self.run, network, keep_others=self.settings.keep_cache)
        if cache and self.token_cache:
            cache.keys_by_row = self.token_cache.keys_by_row
        self.token_cache = cache
        return cache

    def read_rows(self, indices: Sequence[int], fields: Sequence[str]) -> dict[str, np.ndarray]:
        """Return `fields` of the photos at `indices`.

        A field `last_<name>` is `<name>` from the last kept round, or zeros if there is none.
        """
        return {field: self._read_field(field, indices) for field in fields}

    def _read_field(self, field: str, indices: Sequence[int]) -> np.ndarray:
        dataset, store = self.run.dataset, self.run.store
        if field == "tokens" and (cache := self.token_cache):
            return np.stack([cache.get_row_tokens(index, self._read_square) for index in indices])
        if field in dataset.fields:
            return dataset.read_field(field, indices)
        if not field.startswith("last_"):
            return store.read_rows(field, self.run.round_number, indices)
        if kept_rounds := self.run.record.kept_rounds:
            return store.read_rows(field.removeprefix("last_"), kept_rounds[-1].number, indices)
        return np.zeros((len(indices), dataset.grid_size, dataset.grid_size), np.float32)

    def _read_square(self, index: int) -> np.ndarray:
        return self.run.dataset.read_field("photo", [index])[0]

    def _map_photos(self, title: str, step: Callable[[Batch], Batch], fields: Sequence[str], marker: str) -> None:
        """Store what `step` returns for each shard that lacks the statistic `marker`, which is written last."""
        round_number, photo_count = self.run.round_number, len(self.run.dataset.entries)
        shards = self.run.store.find_unfinished_shards(round_number, marker)
        fields = (*fields, "tokens") if self.token_cache else fields
        batch_size = choose_batch_size(self.device, self.run.dataset.grid_size)
        batches = list(batched(chain.from_iterable(shards), batch_size, strict=False))
        self.tensors.load_fields(field for field in fields if field not in ROUND_FIELDS)
        results = map_over_ranks(partial(rounds.iterate_results, step, self.tensors, fields), batches)
        rows = (dict(zip(arrays, row, strict=True)) for arrays in results for row in zip(*arrays.values(), strict=True))
        with show_progress(f"Round {round_number}: {title}", photo_count) as advance, closing(results):
            advance(photo_count - sum(map(len, shards)))
            for shard in shards:
                shard_rows = list(islice(rows, len(shard)))
                names = sorted(shard_rows[0], key=lambda name: name == marker)
                arrays = {name: np.stack([row[name] for row in shard_rows]) for name in names}
                self.run.store.write_shard(round_number, shard, arrays)
                advance(len(shard))


def open_token_cache(run: Run, network: Network, *, keep_others: bool) -> TokenCache | None:
    """Return the workspace's token cache for a DINO network, limited to the disk space that `run` does not need.

    Return None for other networks, and on a GPU, which encodes a photo faster than the host could look it up.
    """
    if not isinstance(network, LinearProbe) or network.device.type != "cpu":
        return None
    # These also identify the input size, which determines the shape of the position embedding.
    weights = (tensor.numpy() for tensor in network.backbone.state_dict().values())
    return TokenCache(
        run.workspace.cache, network.encode_square, weights, keep_others=keep_others, reserved_bytes=run.required_bytes
    )
