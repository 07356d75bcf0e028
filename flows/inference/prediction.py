"""Predictions for photo files, computed in threads. Starts no server."""

from collections.abc import Callable, Iterator, Sequence

from unsal.flows.inference.options import OutputOptions
from unsal.flows.runtime.console import log_skipped, logger, show_progress
from unsal.learner.model import Model, Prediction
from unsal.learner.threads import map_in_threads
from unsal.storage.datasets.collection import Photo
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import DecodedPhoto, decode_photo
from unsal.storage.images.files import UnreadableImage
from unsal.storage.images.memory import guard_memory


def process_photo[Result](
    photo: Photo, function: Callable[[DecodedPhoto], Result], options: OutputOptions | None = None
) -> Result | UnreadableImage:
    """Return `function(decoded photo)`, or the error if `photo` is unreadable or too large.

    Memory is reserved for rendering with resolved `options`, or without them for scoring a prediction.
    """
    try:
        with guard_memory(photo.path, options.memory_key if options else "scores"):
            return function(decode_photo(photo.path, with_colours=bool(options and options.needs_colours)))
    except UnreadableImage as error:
        return UnreadableImage(str(error))  # drops the traceback, which references the pixels
    except InputError as error:
        return UnreadableImage(f"cannot render {photo.path}: {error}")


def predict_photos(model: Model, photos: Sequence[Photo], title: str) -> Iterator[tuple[Photo, Prediction]]:
    """Yield each readable photo with its prediction, in order, under a progress bar named `title`."""
    results = map_in_threads(
        lambda photo: (photo, process_photo(photo, lambda decoded: model.predict(decoded.pixels))),
        photos,
        model.network.device,
    )
    return skip_unreadable(results, title, len(photos))


def skip_unreadable[Result](
    results: Iterator[tuple[Photo, Result | UnreadableImage]], title: str, photo_count: int
) -> Iterator[tuple[Photo, Result]]:
    """Yield the successful `results` under a progress bar. Log each error, and at the end their count."""
    skipped_count = 0
    with show_progress(title, photo_count) as advance:
        for photo, result in results:
            if isinstance(result, UnreadableImage):
                log_skipped(result)
                skipped_count += 1
            else:
                yield photo, result
            advance(1)
    if skipped_count:
        logger.info(f"{title}: {skipped_count:,} skipped")
