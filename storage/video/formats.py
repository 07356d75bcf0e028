"""The video formats that are read and written, by suffix. This does not import PyAV."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from unsal.storage.locations import is_url

# Only self-contained formats: a playlist (hls, dash, concat) would make FFmpeg open the files and URLs that it names.
SUFFIXES_BY_DEMUXER = {
    "mov": (".mp4", ".m4v", ".mov", ".3gp"),
    "matroska": (".mkv", ".webm"),
    "avi": (".avi",),
    "mpegts": (".ts", ".mts", ".m2ts"),
    "mpeg": (".mpg", ".mpeg"),
    "asf": (".wmv",),
    "flv": (".flv",),
    "ogg": (".ogv",),
}


@dataclass(frozen=True)
class Encoder:
    name: str
    pixel_format: str
    options: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OutputFormat:
    muxer: str
    audio_codecs: tuple[str, ...]  # those that are copied, since players support them in this container
    audio_encoder: str  # for any other audio
    opaque_encoder: Encoder
    alpha_encoder: Encoder | None = None


_MPEG_AUDIO = ("aac", "mp3", "ac3", "eac3", "alac")
_OGG_AUDIO = ("opus", "vorbis")
_PCM_AUDIO = ("pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be")
_H264 = Encoder("libx264", "yuv420p", {"crf": "18", "preset": "veryfast"})
_PRORES = Encoder("prores_ks", "yuva444p10le", {"profile": "4444", "global_quality": "472"})  # quantiser 4
_VP9 = Encoder("libvpx-vp9", "yuv420p", {"crf": "24", "b": "0", "cpu-used": "4", "row-mt": "1"})
_FFV1 = Encoder("ffv1", "bgr0")
_MATROSKA_AUDIO = (*_MPEG_AUDIO, *_OGG_AUDIO, *_PCM_AUDIO, "flac")
OUTPUT_FORMATS = {
    ".mp4": OutputFormat("mp4", _MPEG_AUDIO, "aac", _H264),
    ".mov": OutputFormat("mov", (*_MPEG_AUDIO, *_PCM_AUDIO), "aac", _H264, _PRORES),
    ".webm": OutputFormat("webm", _OGG_AUDIO, "libopus", _VP9, replace(_VP9, pixel_format="yuva420p")),
    ".mkv": OutputFormat("matroska", _MATROSKA_AUDIO, "flac", _FFV1, replace(_FFV1, pixel_format="bgra")),
}


def is_video_path(path: Path) -> bool:
    """Return whether `path` has a video suffix and is not an existing local directory."""
    has_video_suffix = any(path.suffix.lower() in suffixes for suffixes in SUFFIXES_BY_DEMUXER.values())
    return has_video_suffix and (is_url(path) or not path.is_dir())
