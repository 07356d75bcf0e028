"""The difference between the predictions of an exported ONNX file and of its safetensors model, at quality fast.

python benchmarks/onnx_parity.py model.safetensors model.onnx DUTS-TE
"""

import argparse
import time
from pathlib import Path

import numpy as np

from unsal.flows.inference.loading import InferenceModel, load_model
from unsal.learner.model import Prediction
from unsal.storage.datasets.collection import scan_collection
from unsal.storage.images.decoding import read_photo


def predict_photos(model: InferenceModel, photos: list[np.ndarray]) -> tuple[list[Prediction], float]:
    """Return the predictions, and their CPU time after a first call."""
    model.predict(photos[0], "fast")
    start_time = time.process_time()
    return [model.predict(photo, "fast") for photo in photos], time.process_time() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "onnx_file", "photo_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    entries = scan_collection(arguments.photo_directory, with_splits=False).photos
    photos = [read_photo(entries[index * len(entries) // arguments.count].path) for index in range(arguments.count)]
    expected, baseline_seconds = predict_photos(load_model(arguments.model, "cpu"), photos)
    actual, seconds = predict_photos(load_model(arguments.onnx_file, "cpu"), photos)
    pairs = list(zip(expected, actual, strict=True))
    masks = [(first.map > 0.5, second.map > 0.5) for first, second in pairs]
    for name, values in {
        "map difference": [np.abs(first.map - second.map).mean() for first, second in pairs],
        "1 - IoU": [np.sum(first ^ second) / max(1, np.sum(first | second)) for first, second in masks],
        "confidence difference": [abs(first.confidence - second.confidence) for first, second in pairs],
    }.items():
        print(f"{name}: mean {np.mean(values):.4f}, worst photo {max(values):.4f}")
    print(f"CPU time: {seconds / baseline_seconds:.2f} times the safetensors model's")


if __name__ == "__main__":
    main()
