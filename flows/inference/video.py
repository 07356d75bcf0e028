"""`unsal predict` for a video file: its result is a video, or a directory of frames."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from unsal.flows.inference.destination import is_output_file
from unsal.flows.inference.loading import load_model, read_model_task
from unsal.flows.inference.options import OutputOptions
from unsal.flows.inference.rendering import render_prediction
from unsal.flows.runtime.console import logger, show_progress
from unsal.learner.temporal import KEYFRAME_INTERVALS, predict_sequence
from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import DecodedPhoto
from unsal.storage.images.encoding import SUFFIX_BY_FORMAT, encode_image
from unsal.storage.images.metadata import Metadata
from unsal.storage.outputs.new_paths import check_empty_directory, check_new_file
from unsal.storage.video.formats import OUTPUT_FORMATS, OutputFormat, is_video_path
from unsal.storage.video.frame_directory import write_frame_directory
from unsal.storage.video.reading import Video, VideoFrame, probe_video
from unsal.storage.video.writing import write_video

DEFAULT_BACKGROUND = "white"  # of a cut-out in a container without alpha

type RenderedFrames = Generator[tuple[VideoFrame, float]]  # each with its confidence


def predict_video(source: Path, output_path: Path, model_path: Path, options: OutputOptions, device: str) -> int:
    """Write the result for each frame of `source` to a new video or an empty directory, and return the frame count.

    Raises InputError, and leaves no result, if `source` is damaged or `options` or `output_path` do not suit a video.
    """
    options = options.resolve(read_model_task(model_path))
    if options.crop:
        raise InputError("crop and margin are for photos: the frames of a video keep one size")
    if output_format := _select_output_format(output_path, options):
        check_new_file(output_path)
        if options.kind == "cutout" and options.background is None and not output_format.alpha_encoder:
            logger.info(f"{output_path.suffix} has no alpha, so the background is {DEFAULT_BACKGROUND}")
            options = replace(options, background=DEFAULT_BACKGROUND)
    else:
        check_empty_directory(output_path)
    video = probe_video(source)
    logger.info(f"Model: {model_path}")
    with closing(_render_frames(video, model_path, options, device)) as frames:
        if output_format:
            with write_atomically(output_path) as temporary_path:
                write_video(temporary_path, output_format, video, (frame for frame, _ in frames))
                check_new_file(output_path)  # again, since a video takes long
        else:
            _write_images(output_path, video, frames, options)
    return video.frame_count


def _select_output_format(output_path: Path, options: OutputOptions) -> OutputFormat | None:
    """Return the format that the suffix of `output_path` names, or None for a directory."""
    if not (is_video_path(output_path) or is_output_file(output_path)):
        return None
    if not (output_format := OUTPUT_FORMATS.get(output_path.suffix.lower())):
        raise InputError(f"Cannot write a video as {output_path}: use {', '.join(OUTPUT_FORMATS)} or a directory")
    if options.kind == "classes" or options.format != "png":
        raise InputError(f"Kind classes and the option format need a directory, and {output_path} is a video")
    return output_format


def _render_frames(video: Video, model_path: Path, options: OutputOptions, device: str) -> RenderedFrames:
    predict = partial(load_model(model_path, device).predict, quality=options.quality)
    with closing(video.read_frames()) as frames, show_progress("Frames", video.frame_count) as advance:
        predictions = (
            ((frame, predict(frame.pixels)) for frame in frames)
            if options.kind == "classes"  # class indices cannot be averaged
            else predict_sequence(predict, frames, KEYFRAME_INTERVALS[options.quality])
        )
        for frame, prediction in predictions:
            photo = DecodedPhoto(frame.pixels, frame.pixels)
            pixels = render_prediction(photo, prediction, options, grow_mask=False)  # growth is not smoothed over time
            yield replace(frame, pixels=pixels), prediction.confidence
            advance(1)


def _write_images(directory: Path, video: Video, frames: RenderedFrames, options: OutputOptions) -> None:
    def encode_pixels(pixels: np.ndarray) -> bytes:
        tags = {"Kind": str(options.kind)}
        return encode_image(pixels, options.format, tags, use_palette=options.kind == "classes", metadata=Metadata())

    images = (
        (encode_pixels(frame.pixels), float(frame.timestamp * video.time_base), confidence)
        for frame, confidence in frames
    )
    write_frame_directory(directory, SUFFIX_BY_FORMAT[options.format], images)
