"""Measure what an update learns from a simulated reviewer, who submits true masks in the review page's order.

python benchmarks/corrections.py WORKSPACE TRUE_MASKS [--counts 10] [--seeds 3] [--orders page random] [--nonempty]

It runs the recipe of `unsal update` on the default run in memory, and scores the photos that were not corrected, at
their own size with quality fast. With both orders, it also scores the photos that neither order has corrected.
"""

import argparse
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from unsal.flows.review.order import rank_photos
from unsal.flows.review.photos import list_photos
from unsal.learner.adaptation import Adapter
from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.data.token_cache import TokenCache
from unsal.learner.methods.adaptation import NO_CORRECTION, Adaptation
from unsal.learner.metrics.saliency import MEASURES, Comparison, MapScorer
from unsal.learner.model import Model
from unsal.learner.rounds import select_trusted
from unsal.storage.images.decoding import read_photo
from unsal.storage.images.png import convert_to_uint8
from unsal.storage.masks.true_masks import read_true_mask
from unsal.storage.outputs.corrections import CorrectionStore
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

METRICS = ("iou", "adaptive_f", "mae")


class Simulation:
    """The default run's photos, in the page's order, with their true masks and the parent's pseudo-labels."""

    def __init__(self, workspace: Workspace, truth_directory: Path, *, nonempty: bool) -> None:
        record = find_finished_run(workspace)
        photos = list_photos(workspace, record, CorrectionStore(workspace.corrections))
        names = [photo.name for photo in rank_photos(photos)]
        truths = {name: read_true_mask(truth_directory / Path(name).with_suffix(".png")) for name in names}
        names = [name for name in names if truths[name].any() or not nonempty]
        self.photos = [read_photo(Path(record.photo_directory or "", name)) for name in names]
        self.scorers = [MapScorer(truths[name]) for name in names]
        parent = Model.load(workspace.get_model_path(record.name), "cpu")
        self.network, self.grid_size = parent.network, parent.grid_size
        self.network.backbone.requires_grad_(False)
        self.network.quantise_encoder()
        weights = (tensor.numpy() for tensor in self.network.backbone.state_dict().values())
        self.cache = TokenCache(workspace.cache, self.network.encode_square, weights, keep_others=True)
        squares = np.stack([resize_to_grid(photo, self.grid_size) for photo in self.photos])
        self.arrays = {"photo": squares, "tokens": np.stack(list(map(self.cache.get_tokens, squares)))}
        self.parent_scores = self.score_network(self.network)
        self.parent_labels = self.predict_labels(self.network)

    @torch.inference_mode()
    def predict_labels(self, network) -> tuple[np.ndarray, np.ndarray]:
        """Return the pseudo-labels of all photos, and their trust."""
        dataset, no_correction = self.create_dataset(), {"correction": torch.full((1, 1, 1, 1), NO_CORRECTION)}
        batches = (dataset.get_batch([row], ["photo", "tokens"]) | no_correction for row in range(len(self.photos)))
        labels = [Adaptation().refine_labels(network, batch) for batch in batches]
        return np.stack([item["refined"][0, 0] for item in labels]), np.concatenate([item["trust"] for item in labels])

    def create_adapter(self, labels: tuple[np.ndarray, np.ndarray], corrected: list[int], *seed: int) -> Adapter:
        self.arrays["refined"] = labels[0].copy()
        for row in corrected:
            self.arrays["refined"][row] = resize_to_grid(self.scorers[row].true_mask.astype("f4"), self.grid_size)
        method, others = Adaptation(), np.delete(np.arange(len(self.photos)), corrected)
        trusted = others[select_trusted(labels[1][others], method.trusted_fraction)].tolist()
        return Adapter(method.replace_photo_with_tokens(), self.create_dataset(), corrected, trusted, seed)

    def create_dataset(self) -> DeviceDataset:
        def read_rows(rows, fields):
            return {field: self.arrays[field][list(rows)] for field in fields}

        return DeviceDataset(read_rows, len(self.photos), torch.device("cpu"), max_bytes=0)

    def score_network(self, network) -> np.ndarray:
        """Return METRICS for each photo."""
        model, rows = Model(network, self.grid_size, self.cache), []
        for photo, scorer in zip(self.photos, self.scorers, strict=True):
            comparison = Comparison(convert_to_uint8(model.predict(photo, "fast").map), scorer)
            rows.append([MEASURES[name].compute(comparison) for name in METRICS])
        return np.array(rows, float)

    def simulate_update(self, corrected: list[int], seed: int) -> tuple[np.ndarray, str]:
        """Return the scores of the default model after an update, and a description of that update."""
        network = deepcopy(self.network, {id(self.network.backbone): self.network.backbone})
        adapter = self.create_adapter(self.parent_labels, corrected, seed, 1)
        _, validation = adapter.train_with_validation(network, corrected)
        if validation and validation.is_worse:
            return self.parent_scores, f"not the default: {validation}"
        if validation and not validation.keeps_pseudo_labels:
            replace(adapter, pseudo_rows=[], seed=(seed, 2)).train_on_all(network)
        else:
            self.create_adapter(self.predict_labels(network), corrected, seed, 2).train_on_all(network)
        return self.score_network(network), str(validation)

    def format_change(self, scores: np.ndarray, excluded: list[int]) -> str:
        before, after = (np.delete(table, excluded, axis=0).mean(axis=0) for table in (self.parent_scores, scores))
        return ", ".join(
            f"{name} {old:.4f} -> {new:.4f}" for name, old, new in zip(METRICS, before, after, strict=True)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("truth_directory", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[10])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--orders", nargs="+", choices=["page", "random"], default=["page"])
    parser.add_argument("--nonempty", action="store_true", help="omit photos whose true mask is empty")
    arguments = parser.parse_args()
    workspace = Workspace.from_path(arguments.workspace)
    simulation = Simulation(workspace, arguments.truth_directory, nonempty=arguments.nonempty)
    photo_count = len(simulation.photos)
    for seed in range(arguments.seeds):
        orders = {"page": np.arange(photo_count), "random": np.random.default_rng(seed).permutation(photo_count)}
        for count in arguments.counts:
            corrected = {name: orders[name][:count].tolist() for name in arguments.orders}
            for name, rows in corrected.items():
                scores, description = simulation.simulate_update(rows, seed)
                print(f"{count} in {name} order, seed {seed}: {simulation.format_change(scores, rows)}; {description}")
                if len(corrected) > 1:
                    excluded = [*corrected["page"], *corrected["random"]]
                    print(f"  corrected in neither order: {simulation.format_change(scores, excluded)}")


if __name__ == "__main__":
    main()
