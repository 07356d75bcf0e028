"""The video decoder. Its frames are upright 8-bit RGB, as a player displays them."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, Interpolation, VideoReformatter

from unsal.storage.errors import InputError
from unsal.storage.locations import is_url
from unsal.storage.video.formats import SUFFIXES_BY_DEMUXER

DURATION_TOLERANCE = 0.25  # seconds by which the packets may end before the duration in the header
DEFAULT_FRAME_RATE = 25
UNSPECIFIED_COLOURSPACE = 2
MIN_HD_HEIGHT = 720  # from which players assume BT.709 for an untagged video, and not BT.601
HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
INTERPOLATION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True)
class VideoFrame:
    pixels: np.ndarray  # RGB uint8 (H, W, 3)
    timestamp: int  # in the video's time base; strictly increasing
    duration: int


@dataclass(frozen=True)
class Video:
    """The first video stream of a file."""

    path: Path
    stream_index: int
    frame_count: int
    time_base: Fraction
    frame_rate: Fraction  # nominal
    width: int  # as stored, before `display_matrix` applies
    height: int
    pixel_aspect_ratio: Fraction  # of the upright frames
    display_matrix: np.ndarray  # (2, 2): maps a stored (x, y) row vector to the displayed one
    colour_primaries: int
    colour_transfer: int

    def read_frames(self) -> Generator[VideoFrame]:
        """Yield the frames in display order, all of one size. Raises InputError at a damaged frame."""
        reformatter, next_timestamp, timestamp = VideoReformatter(), 0, None
        with open_container(self.path) as container:
            for frame in container.decode(container.streams[self.stream_index]):
                assert isinstance(frame, av.VideoFrame)
                recorded = next_timestamp if frame.best_effort_timestamp is None else frame.best_effort_timestamp
                timestamp = recorded if timestamp is None or recorded > timestamp else next_timestamp
                if frame.decode_error_flags:
                    raise InputError(f"{self.path} is damaged at {float(timestamp * self.time_base):.2f} s")
                duration = frame.duration or max(1, round(1 / (self.frame_rate * self.time_base)))
                next_timestamp = timestamp + duration
                yield VideoFrame(self._orient_pixels(self._convert_to_rgb(frame, reformatter)), timestamp, duration)

    def _convert_to_rgb(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
        if frame.colorspace == UNSPECIFIED_COLOURSPACE and min(self.width, self.height) >= MIN_HD_HEIGHT:
            frame.colorspace = Colorspace.ITU709
        is_hdr = frame.color_trc in HDR_TRANSFERS
        return reformatter.reformat(
            frame,
            self.width,
            self.height,
            "rgb24",
            interpolation=INTERPOLATION,
            dst_color_trc=self.colour_transfer if is_hdr else None,
            dst_color_primaries=self.colour_primaries if is_hdr else None,
        ).to_ndarray()

    def _orient_pixels(self, pixels: np.ndarray) -> np.ndarray:
        x_step, y_step = np.where(self.display_matrix.sum(axis=0) < 0, -1, 1)
        pixels = pixels if self.display_matrix[0, 0] else pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[::y_step, ::x_step])


def probe_video(path: Path) -> Video:
    """Read every packet and decode the first frame. Raises InputError if `path` is no video, or is truncated."""
    if is_url(path) or not path.is_file():
        raise InputError(f"{path} is not a local file")
    with open_container(path) as container:
        streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
        if not streams:
            raise InputError(f"{path} is truncated, or has no video stream")
        stream = streams[0]
        if not (frame := next(container.decode(stream), None)):
            raise InputError(f"{path} is truncated or damaged: it has no frame")
        side_data = frame.side_data.get("DISPLAYMATRIX")
        matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2] if side_data else np.eye(2)
        aspect_ratio = _convert_to_fraction(stream.sample_aspect_ratio, 1)
        is_hdr = frame.color_trc in HDR_TRANSFERS
        return Video(
            path=path,
            stream_index=stream.index,
            frame_count=_count_packets(path, stream.index),
            time_base=Fraction(stream.time_base.num, stream.time_base.den),
            frame_rate=_convert_to_fraction(stream.guessed_rate, DEFAULT_FRAME_RATE),
            width=frame.width,
            height=frame.height,
            pixel_aspect_ratio=aspect_ratio if matrix[0, 0] else 1 / aspect_ratio,
            display_matrix=matrix,
            colour_primaries=ColorPrimaries.BT709 if is_hdr else frame.color_primaries,
            colour_transfer=ColorTrc.BT709 if is_hdr else frame.color_trc,
        )


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Open a local file of a self-contained format. FFmpeg's errors in the block become InputError."""
    options = {"format_whitelist": ",".join(SUFFIXES_BY_DEMUXER), "protocol_whitelist": "file"}
    try:
        with av.open(f"file:{path}", "r", container_options=options) as container:
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path} is damaged, or is not a video of a supported format ({error.strerror})") from None


def _convert_to_fraction(value: av.AVRational, default: int) -> Fraction:
    return Fraction(value.num, value.den) if value else Fraction(default)


def _count_packets(path: Path, stream_index: int) -> int:
    """Return the stream's packet count. Raises InputError if the file is truncated, which FFmpeg takes for its end."""
    packet_count, end_time, is_corrupt = 0, 0.0, False
    with open_container(path) as container:
        for packet in container.demux():
            packet_count += packet.stream_index == stream_index and packet.size > 0 and not packet.is_discard
            is_corrupt |= packet.is_corrupt
            if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end_time = max(end_time, float((timestamp + (packet.duration or 0)) * packet.time_base))
        duration = (container.duration or 0) / av.time_base
    if end_time < duration - DURATION_TOLERANCE:
        raise InputError(f"{path} is truncated: it ends at {end_time:.2f} s of {duration:.2f} s")
    if is_corrupt:
        raise InputError(f"{path} is truncated or damaged: a packet is incomplete")
    return packet_count
