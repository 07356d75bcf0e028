"""Results for photo files, encoded as images, computed in this process or on a Dask cluster."""

import hashlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from unsal.flows.inference.loading import InferenceModel, load_model, read_model_task
from unsal.flows.inference.options import OutputOptions
from unsal.flows.inference.prediction import process_photo, skip_unreadable
from unsal.flows.inference.rendering import EncodedOutput, encode_output
from unsal.learner.data.token_cache import TokenCache
from unsal.learner.distributed import map_over_ranks
from unsal.learner.model import Model
from unsal.learner.networks import Network
from unsal.learner.threads import map_in_threads
from unsal.storage.datasets.collection import Photo
from unsal.storage.digests import compute_file_digest, compute_fingerprint, try_compute_file_digest
from unsal.storage.images.decoding import DecodedPhoto
from unsal.storage.images.files import UnreadableImage

CLUSTER_BATCH_SIZE = 16

type OpenTokenCache = Callable[[Network], TokenCache | None]


class MaskRenderer:
    """Renders photos with one model file, on the Dask cluster at `scheduler` or else in the process group.

    `fingerprint` identifies the model file and the options, and is stored in each image's `Maker` tag.
    """

    def __init__(
        self, model_path: Path, options: OutputOptions, device: str = "auto", scheduler: str | None = None
    ) -> None:
        self.model_path, self.device, self.scheduler = model_path, device, scheduler
        self.options = options.resolve(read_model_task(model_path))
        self.fingerprint = self.compute_fingerprint()

    def compute_fingerprint(self) -> str:
        values = dict(vars(self.options))
        if isinstance(image := self.options.background, DecodedPhoto):
            digests = [hashlib.sha256(array.tobytes()).hexdigest() for array in (image.pixels, image.colours)]
            values["background"] = [*digests, image.pixels.shape, repr(image.metadata)]
        return compute_fingerprint(compute_file_digest(self.model_path), values)

    def render_masks(
        self, photos: Sequence[Photo], total_count: int, open_cache: OpenTokenCache | None = None
    ) -> Iterator[tuple[Photo, EncodedOutput]]:
        """Yield each readable photo with its mask, under a progress bar.

        `total_count` includes the photos that are up to date, so that resuming does not change the thread count.
        `open_cache` returns the token cache of the loaded network. A cluster uses none.
        """
        if not photos:
            return
        if self.scheduler:
            results = self._render_on_cluster(photos)
        else:
            results = map_over_ranks(partial(self._render_locally, total_count, open_cache), photos)
        with closing(results):
            yield from skip_unreadable(results, "Masks", len(photos))

    def _render_locally(
        self, max_threads: int, open_cache: OpenTokenCache | None, photos: Sequence[Photo]
    ) -> Generator[tuple[Photo, EncodedOutput | UnreadableImage]]:
        model = load_model(self.model_path, self.device)
        if open_cache and isinstance(model, Model):
            model = replace(model, token_cache=open_cache(model.network))
        render = partial(self._render_mask, model)
        return map_in_threads(lambda photo: (photo, render(photo)), photos, model.device, max_threads)

    def _render_on_cluster(self, photos: Sequence[Photo]) -> Generator[tuple[Photo, EncodedOutput | UnreadableImage]]:
        """Send the model file to the workers and receive the images, so that only the photos need shared storage."""
        from unsal.flows.jobs.cluster.batches import map_batches  # Dask is slow to import

        render = partial(self._render_batch, self.model_path.read_bytes())
        batches = list(batched(photos, CLUSTER_BATCH_SIZE, strict=False))
        for results in map_batches(render, batches, scheduler=self.scheduler):
            yield from results

    def _render_batch(self, model_bytes: bytes, photos: Sequence[Photo]) -> list[EncodedOutput | UnreadableImage]:
        return [self._render_mask(_load_model_from_bytes(model_bytes, self.device), photo) for photo in photos]

    def _render_mask(self, model: InferenceModel, photo: Photo) -> EncodedOutput | UnreadableImage:
        digest = try_compute_file_digest(photo.path)  # before decoding: a photo that changes meanwhile stays outdated
        tags = {"Source": digest or "", "Maker": self.fingerprint}
        return process_photo(photo, partial(encode_output, model, options=self.options, tags=tags), self.options)


@lru_cache(maxsize=1)
def _load_model_from_bytes(model_bytes: bytes, device: str) -> InferenceModel:
    with TemporaryDirectory() as directory:
        (path := Path(directory, "model.safetensors")).write_bytes(model_bytes)
        return load_model(path, device)
