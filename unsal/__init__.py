"""Foreground masks from unlabelled photos: the Python interface.

`saliency` computes the handcrafted maps of a photo, `load` returns a `Predictor` for a trained model, and `evaluate`
scores maps against true masks. `open_store` and `plot_photo` show a workspace's maps. Each imports its dependencies on
the first call, so `import unsal` is fast and does not change the process.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from unsal.learner.quality import DEFAULT_QUALITY

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure
    from PIL.Image import Image
    from xarray import DataTree

    from unsal.flows.inference.loading import InferenceModel
    from unsal.storage.images.decoding import DecodedPhoto

__all__ = ["Predictor", "evaluate", "load", "open_store", "plot_photo", "saliency"]

PathLike = str | os.PathLike[str]


def saliency(photo: PathLike | Image | np.ndarray, methods: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """Compute handcrafted saliency maps of a photo. This needs no model.

    Parameters
    ----------
    photo : str, os.PathLike, PIL.Image.Image or ndarray
        An image file, a PIL image, or a uint8 array of shape (H, W, 3) in RGB order or (H, W) in grey.
        Files and PIL images are rotated by their EXIF orientation.
    methods : sequence of str, optional
        Any of "rbd", "dsr", "mc" and "hs". By default, all four.

    Returns
    -------
    maps : dict of str to ndarray
        For each method, a float32 array of shape (H, W) with values in [0, 1]. Higher is more salient.

    Raises
    ------
    ValueError
        If a method is unknown, or an array has another dtype or shape.
    unsal.storage.errors.InputError
        If the file or PIL image cannot be decoded.

    Examples
    --------
    >>> unsal.saliency("cat.jpg", ["rbd"])["rbd"].dtype
    dtype('float32')
    """
    from unsal.handcrafted import LABELLERS, compute_saliency_maps

    return compute_saliency_maps(_decode_photo(photo).pixels, LABELLERS if methods is None else methods)


@dataclass(frozen=True)
class Predictor:
    """A trained model, as `load` returns it. Its results equal those of `unsal predict`."""

    _model: InferenceModel

    def predict(
        self,
        photo: PathLike | Image | np.ndarray,
        kind: str | None = None,
        *,
        quality: str = DEFAULT_QUALITY,
        threshold: float | None = None,
        background: PathLike | tuple[int, int, int] | Image | np.ndarray | None = None,
        crop: bool = False,
        margin: int | str | None = None,
    ) -> np.ndarray:
        """Predict the foreground of a photo, at the photo's size.

        Parameters
        ----------
        photo : str, os.PathLike, PIL.Image.Image or ndarray
            An image file, a PIL image, or a uint8 array of shape (H, W, 3) in RGB order or (H, W) in grey.
            Files and PIL images are rotated by their EXIF orientation.
        kind : {"map", "binary", "cutout", "overlay", "classes"}, optional
            The output, as for `unsal predict --kind`. By default "map", or "classes" for a segmentation model.
        quality : {"fast", "balanced", "best"}, optional
            Trades time for detail.
        threshold : float, optional
            Makes the mask binary at this level, above 0 and below 1. The default kind is then "binary".
        background : str, os.PathLike, tuple, PIL.Image.Image or ndarray, optional
            A cut-out's new background: a colour such as "white", "#ff8000" or (255, 128, 0); "blur"; or an image,
            given like `photo`. Implies kind "cutout".
        crop : bool, optional
            Crop to the foreground. H and W below are then those of the crop.
        margin : int or str, optional
            Space around the foreground: pixels, or a percentage of its longer side such as "5%". Implies `crop`.

        Returns
        -------
        output : ndarray
            - "map": float32 (H, W) in [0, 1].
            - "binary": uint8 (H, W), 255 for foreground and 0 for background.
            - "cutout": uint8 (H, W, 4), RGBA whose fully transparent pixels are black; RGB with a `background`.
            - "overlay": uint8 (H, W, 3), RGB with the foreground tinted; RGBA if the photo has transparency.
            - "classes": uint8 (H, W), the class index of each pixel.

            Colours are in the photo's RGB profile if it has one, and otherwise in sRGB.

        Raises
        ------
        ValueError
            If an array has another dtype or shape.
        unsal.storage.errors.InputError
            If the photo cannot be decoded, an option is invalid, or "classes" is requested from a model that is
            not for segmentation.
        """
        from unsal.flows.inference.options import OutputOptions
        from unsal.flows.inference.rendering import apply_threshold, find_crop_box, render_prediction

        options = OutputOptions(
            cast(Any, kind), cast(Any, quality), threshold, _read_background(background), crop, margin
        )
        options = options.resolve(self._model.task)
        decoded = _decode_photo(photo, with_colours=options.needs_colours)
        prediction = self._model.predict(decoded.pixels, options.quality)
        if options.kind != "map":
            return render_prediction(decoded, prediction, options)
        saliency_map = apply_threshold(prediction.map, options)
        return saliency_map[find_crop_box(saliency_map >= 0.5, options)]

    def confidence(self, photo: PathLike | Image | np.ndarray) -> float:
        """Compute the model's confidence in its map of a photo.

        Parameters
        ----------
        photo : str, os.PathLike, PIL.Image.Image or ndarray
            As for `predict`.

        Returns
        -------
        confidence : float
            The value that confidence.csv lists, in [0, 1]: 1 minus the mean Bernoulli variance of the foreground
            probability, divided by its mean. It is not the probability that the mask is correct.

        Raises
        ------
        ValueError
            If an array has another dtype or shape.
        unsal.storage.errors.InputError
            If the photo cannot be decoded.
        """
        return self._model.predict(_decode_photo(photo).pixels, "fast").confidence  # the same at every quality


def load(workspace_or_file: PathLike, run: str | None = None, *, device: str = "auto") -> Predictor:
    """Load a trained model from a workspace or a model file.

    Parameters
    ----------
    workspace_or_file : str or os.PathLike
        A local workspace directory, or a model file: `model.safetensors`, or one from `unsal export onnx`.
    run : str, optional
        The name of a finished run in the workspace. By default, the one that `unsal runs` marks.
        Ignored for a model file.
    device : str, optional
        A torch device such as "cpu", "cuda" or "mps". "auto" selects a GPU if one is available.

    Returns
    -------
    predictor : Predictor

    Raises
    ------
    unsal.storage.errors.InputError
        If the path is a URL, or the workspace has no such finished run.
    ValueError
        If the file is not a model of unsal's, is damaged or has a newer format, or `device` is not usable.

    Examples
    --------
    >>> mask = unsal.load("unsal-workspace").predict("cat.jpg", "binary")
    """
    from unsal.flows.inference.loading import load_model
    from unsal.storage.locations import parse_local_path
    from unsal.storage.run_records import find_model_file
    from unsal.storage.workspace import Workspace

    path = parse_local_path(workspace_or_file)
    model_path = path if path.is_file() else find_model_file(Workspace.from_path(path), run)
    return Predictor(load_model(model_path, device))


def evaluate(maps: PathLike | Sequence[PathLike], truth: PathLike) -> dict[str, Any] | list[dict[str, Any]]:
    """Score directories of saliency maps against true masks, as `unsal evaluate --json` does.

    Parameters
    ----------
    maps : str, os.PathLike or a sequence of them
        Local directories of maps, which are paired with the masks by file name. A directory may contain the maps
        of several methods, with a file name suffix for each.
    truth : str or os.PathLike
        A local directory of true masks, or a data set that contains one.

    Returns
    -------
    scores : dict or list of dict
        For each method, "method" (its name), "images" (the number of scored pairs), and these metrics in [0, 1]:
        "mae", "adaptive_f", "mean_f", "max_f", "weighted_f", "s_measure", "adaptive_e", "mean_e", "max_e" and "iou".
        A single dict if `maps` is one path with one method's maps, and otherwise a list.

    Raises
    ------
    unsal.storage.errors.InputError
        If a directory does not exist or has no map that can be scored, or if a file name or the masks' encoding is
        ambiguous.

    Warns
    -----
    UserWarning
        For maps that are missing, unreadable, paired with no mask or resized to another aspect ratio.
    """
    from unsal.flows.evaluation.directories import evaluate_directories
    from unsal.storage.locations import parse_local_path

    directories = [maps] if isinstance(maps, str | os.PathLike) else maps
    evaluations = evaluate_directories(list(map(parse_local_path, directories)), parse_local_path(truth))
    for message in (message for evaluation in evaluations for message in evaluation.warnings):
        warnings.warn(message, stacklevel=2)
    rows = [evaluation.to_row() for evaluation in evaluations]
    return rows[0] if len(rows) == 1 and directories is not maps else rows


def open_store(workspace: PathLike) -> DataTree:
    """Open a workspace's zarr store, lazily and read-only.

    Parameters
    ----------
    workspace : str or os.PathLike
        A local workspace directory. Its store may be on S3.

    Returns
    -------
    store : xarray.DataTree
        The groups "labels", "runs/<run>" and, if there are true masks, "evaluation/<run>". The attribute
        "default_run" names the default run, if there is one.

    Raises
    ------
    unsal.storage.errors.InputError
        If the workspace has no store, or the store has a newer format.

    Examples
    --------
    >>> unsal.open_store("unsal-workspace")["labels"].noisy.sel(image="cat.jpg").plot(col="labeller")
    """
    from unsal.storage.store.tree import open_tree
    from unsal.storage.workspace import Workspace

    return open_tree(Workspace.from_path(os.fspath(workspace)))


def plot_photo(workspace: PathLike, image: PathLike, run: str | None = None) -> Figure:
    """Plot a photo, its true mask if it has one, its noisy maps, and each round's label, prediction and variance.

    Parameters
    ----------
    workspace : str or os.PathLike
        A local workspace directory.
    image : str or os.PathLike
        The photo's path within the photo directory. Its file name or stem is enough if that is unique.
    run : str, optional
        The name of a finished run. By default, the one that `unsal runs` marks.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A pyplot figure. It omits what the store lacks, such as the rounds of a photo in the test split.

    Raises
    ------
    unsal.storage.errors.InputError
        If the workspace has no such photo or finished run.

    Examples
    --------
    >>> unsal.plot_photo("unsal-workspace", "cat.jpg").savefig("cat-rounds.png")
    """
    from unsal.flows.evaluation import photo_plot
    from unsal.storage.workspace import Workspace

    return photo_plot.plot_photo(Workspace.from_path(os.fspath(workspace)), os.fspath(image).replace(os.sep, "/"), run)


def _read_background(
    background: PathLike | tuple[int, int, int] | Image | np.ndarray | None,
) -> str | DecodedPhoto | None:
    from unsal.flows.inference.options import read_background

    if isinstance(background, tuple | list):
        return ",".join(map(str, background))
    if background is None or isinstance(background, str):
        return read_background(background)
    return _decode_photo(background, with_colours=True)


def _decode_photo(photo: PathLike | Image | np.ndarray, *, with_colours: bool = False) -> DecodedPhoto:
    import numpy as np
    from PIL.Image import Image

    from unsal.storage.images.decoding import DecodedPhoto, decode_photo

    if isinstance(photo, str | os.PathLike | Image):
        return decode_photo(photo if isinstance(photo, Image) else os.fspath(photo), with_colours=with_colours)
    pixels = np.asarray(photo)
    if pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise ValueError(f"photo must be a path, PIL image or uint8 array (H, W, 3), not {pixels.dtype} {pixels.shape}")
    return DecodedPhoto(pixels, pixels)
