"""The video encoder, which takes the timestamps and the audio from a source video."""

import math
from collections.abc import Generator, Iterable
from contextlib import closing
from heapq import merge
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from unsal.storage.errors import InputError
from unsal.storage.video.formats import OutputFormat
from unsal.storage.video.reading import Video, VideoFrame, open_container

AUDIO_SAMPLE_RATE = 48000  # of transcoded audio; every encoder supports it
AUDIO_BIT_RATE = 96000  # per channel
PIXEL_FORMATS = {(): "gray", (3,): "rgb24", (4,): "rgba"}  # by the shape after height and width


def write_video(path: Path, output_format: OutputFormat, source: Video, frames: Iterable[VideoFrame]) -> None:
    """Write grey, RGB or RGBA `frames` of one size, with the audio of `source`. RGBA needs `alpha_encoder`."""
    first_frame = next(frames := iter(frames))
    options = {"movflags": "+faststart"} if output_format.muxer in ("mp4", "mov") else {}
    try:
        with av.open(f"file:{path}", "w", output_format.muxer, container_options=options) as container:
            stream = _add_video_stream(container, output_format, source, first_frame.pixels.shape)
            with closing(_read_audio(container, output_format, source)) as audio_packets:
                video_packets = _encode_frames(stream, chain([first_frame], frames))
                for packet in merge(audio_packets, video_packets, key=_get_decoding_time):
                    container.mux(packet)
    except av.FFmpegError as error:
        raise InputError(
            f"The result of {source.path} cannot be written as {output_format.muxer}: {error.strerror}"
        ) from None


def _add_video_stream(
    container: OutputContainer, output_format: OutputFormat, source: Video, shape: tuple[int, ...]
) -> av.VideoStream:
    encoder = output_format.alpha_encoder if shape[2:] == (4,) else output_format.opaque_encoder
    assert encoder
    stream = container.add_stream(encoder.name, source.frame_rate, encoder.options)
    assert isinstance(stream, av.VideoStream)
    context = stream.cctx
    context.height, context.width = shape[:2]
    needs_full_chroma = encoder.name == "libx264" and any(side % 2 for side in shape[:2])  # its 4:2:0 needs even sides
    context.pix_fmt = "yuv444p" if needs_full_chroma else encoder.pixel_format
    stream.time_base = context.time_base = source.time_base
    context.sample_aspect_ratio = source.pixel_aspect_ratio
    context.color_primaries, context.color_trc = source.colour_primaries, source.colour_transfer
    if encoder.pixel_format.startswith("yuv"):
        context.colorspace, context.color_range = Colorspace.ITU709, ColorRange.MPEG
    return stream


def _encode_frames(stream: av.VideoStream, frames: Iterable[VideoFrame]) -> Generator[av.Packet[Any]]:
    reformatter, context = VideoReformatter(), stream.cctx
    for frame in frames:
        converted = reformatter.reformat(
            av.VideoFrame.from_ndarray(frame.pixels, PIXEL_FORMATS[frame.pixels.shape[2:]]),
            format=context.pix_fmt,
            src_color_range=ColorRange.JPEG,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=context.color_range or ColorRange.JPEG,
            interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND,
        )
        converted.pts, converted.duration, converted.time_base = frame.timestamp, frame.duration, context.time_base
        yield from stream.encode(converted)
    yield from stream.encode()


def _read_audio(output: OutputContainer, output_format: OutputFormat, source: Video) -> Generator[av.Packet[Any]]:
    """Add a stream to `output` for each audio stream of `source`, and yield their packets, copied where possible."""
    with open_container(source.path) as container:
        inputs = [stream for stream in container.streams.audio if stream.cctx]  # without a decoder, there is no context
        outputs = {stream.index: _add_audio_stream(output, output_format, stream) for stream in inputs}
        for packet in container.demux(tuple(inputs)) if inputs else ():
            stream, is_copied = outputs[packet.stream_index]
            if not is_copied:
                for frame in packet.decode():
                    yield from stream.encode(frame)
            elif packet.size:
                packet.stream = stream
                yield packet
        for stream, is_copied in outputs.values():
            yield from () if is_copied else stream.encode()


def _add_audio_stream(
    output: OutputContainer, output_format: OutputFormat, template: av.AudioStream
) -> tuple[av.AudioStream, bool]:
    """Return the new stream, and whether it takes the packets of `template` as they are."""
    if template.cctx.codec.canonical_name in output_format.audio_codecs:
        return output.add_stream_from_template(template, opaque=True), True
    channel_count = min(template.cctx.channels, 2)
    stream = output.add_stream(
        output_format.audio_encoder,
        AUDIO_SAMPLE_RATE,
        layout=f"{channel_count}c",
        bit_rate=AUDIO_BIT_RATE * channel_count,
    )
    assert isinstance(stream, av.AudioStream)
    return stream, False


def _get_decoding_time(packet: av.Packet[Any]) -> float:
    return -math.inf if packet.dts is None else float(packet.dts * packet.time_base)
