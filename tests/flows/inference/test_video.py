"""Video files through `write_predictions`, with real codecs and an ONNX model whose map is the red channel."""

import csv
import socket
from fractions import Fraction

import av
import numpy as np
import onnx
import pytest
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from PIL import Image

from unsal.flows.inference import video
from unsal.flows.inference.masks import write_predictions
from unsal.flows.inference.options import OutputOptions
from unsal.storage.errors import InputError
from unsal.storage.video.reading import probe_video
from unsal.storage.workspace import Workspace

MILLISECONDS = (0, 40, 80, 200, 240, 500, 540, 900, 940, 980)
FOREGROUND, BACKGROUND = (230, 60, 30), (20, 110, 200)
GRAPH = """
<ir_version: 10, producer_name: "pytorch", opset_import: ["": 18]>
is_red (uint8[height, width, 3] photo) => (float[height, width] map, float confidence)
<uint8 level = {128}, int64 channel = {0}>
{
    red = Gather<axis = 2>(photo, channel)
    mask = Greater(red, level)
    map = Cast<to = 1>(mask)
    confidence = Constant<value = float {0.5}>()
}
"""


def draw_frame(index, size=(48, 64)):
    pixels = np.full((*size, 3), BACKGROUND, np.uint8)
    pixels[4:24, 4 + index : 28 + index] = FOREGROUND
    return pixels


def write_clip(path, codec="libx264", pixel_format="yuv420p", size=(48, 64), audio=None, rotation=None, **tags):
    """Write frames at MILLISECONDS. `tags` are attributes of the codec context, and `audio` is the name of a codec."""
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, 25)
        context = stream.cctx
        (context.height, context.width), context.pix_fmt, context.time_base = size, pixel_format, Fraction(1, 1000)
        for name, value in tags.items():
            setattr(context, name, value)
        if rotation:
            stream.set_display_rotation(*rotation)
        if audio:
            audio_stream = container.add_stream(audio, 48000, layout="mono")
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(48000, dtype=np.float32) / 20)[None] / 2, "flt", "mono")
            tone.sample_rate, tone.pts, tone.time_base = 48000, 0, Fraction(1, 48000)
            container.mux([*audio_stream.encode(tone), *audio_stream.encode()])
        for index, timestamp in enumerate(MILLISECONDS):
            frame = av.VideoFrame.from_ndarray(draw_frame(index, size)).reformat(
                format=pixel_format, dst_colorspace=tags.get("colorspace"), dst_color_range=tags.get("color_range")
            )
            frame.pts, frame.duration, frame.time_base = timestamp, 40, context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_clip(path):
    """Return the times in milliseconds, and the RGBA frames."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        # FFmpeg's own VP9 decoder ignores alpha.
        decoder = av.CodecContext.create("libvpx-vp9", "r") if path.suffix == ".webm" else stream.cctx
        frames = [frame for packet in container.demux(stream) for frame in decoder.decode(packet)]
        times = [round(1000 * frame.pts * stream.time_base) for frame in frames]
    return tuple(times), np.stack([frame.to_ndarray(format="rgba") for frame in frames])


@pytest.fixture
def predict(tmp_path_factory, tmp_path):
    model_path = tmp_path_factory.mktemp("model") / "model.onnx"
    onnx.save(onnx.parser.parse_model(GRAPH), model_path)

    def predict_file(source, output_name, **options):
        workspace = Workspace.from_path(tmp_path / "workspace")
        write_predictions(source, tmp_path / output_name, workspace, str(model_path), OutputOptions(**options))
        return tmp_path / output_name

    return predict_file


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", audio="aac")


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".webm", ".mkv"])
@pytest.mark.parametrize("kind", ["map", "cutout"])
def test_result_keeps_timestamps_colours_and_audio(predict, clip, suffix, kind):
    path = predict(clip, f"out{suffix}", kind=kind)
    times, frames = decode_clip(path)
    assert times == MILLISECONDS
    foreground, background = frames[:, 14, 20], frames[:, 40, 50]
    assert np.abs(foreground - np.array((*FOREGROUND, 255) if kind == "cutout" else 255)).max() <= 6
    if kind == "map" or suffix == ".mp4":
        assert np.abs(background[:, :3] - np.array(0 if kind == "map" else 255)).max() <= 1
    else:
        assert background[:, 3].max() <= 1
    with av.open(path) as container:
        assert container.duration / av.time_base == pytest.approx(1.02, abs=0.03)
        samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    assert samples.size == pytest.approx(48000, abs=2048) and samples.std() == pytest.approx(0.35, abs=0.02)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".webm", ".mkv"])
def test_odd_size_is_kept_and_pcm_audio_is_converted(predict, tmp_path, suffix):
    source = write_clip(tmp_path / "odd.mkv", "ffv1", "bgr0", (47, 63), "pcm_u8")
    path = predict(source, f"out{suffix}", kind="cutout")
    assert decode_clip(path)[1].shape == (len(MILLISECONDS), 47, 63, 4)
    with av.open(path) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) == pytest.approx(48000, abs=2048)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_frames_are_upright(tmp_path, degrees, is_mirrored):
    source = write_clip(tmp_path / "phone.mp4", rotation=(degrees, is_mirrored))
    expected = np.rot90(draw_frame(0), degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert np.abs(next(probe_video(source).read_frames()).pixels - expected.astype(int)).mean() < 5


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_pixel_aspect_ratio_turns_with_the_frames(predict, tmp_path, suffix):
    source = write_clip(tmp_path / "anamorphic.mp4", rotation=(90,), sample_aspect_ratio=Fraction(4, 3))
    result = probe_video(predict(source, f"out{suffix}"))
    assert (result.width, result.height, result.pixel_aspect_ratio) == (48, 64, Fraction(3, 4))


@pytest.mark.parametrize("colour_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize("colourspace", [Colorspace.ITU601, Colorspace.ITU709])
def test_colour_tags_are_applied(tmp_path, colour_range, colourspace):
    source = write_clip(tmp_path / "clip.mkv", "ffv1", color_range=colour_range, colorspace=colourspace)
    assert next(probe_video(source).read_frames()).pixels[14, 20].tolist() == pytest.approx(FOREGROUND, abs=2)


@pytest.mark.integration
def test_hdr_is_converted_to_bt709(predict, tmp_path):
    tags = {"color_trc": ColorTrc.ARIB_STD_B67, "color_primaries": ColorPrimaries.BT2020}
    source = write_clip(tmp_path / "hdr.mp4", pixel_format="yuv420p10le", colorspace=Colorspace.BT2020, **tags)
    path = predict(source, "out.mp4", kind="cutout")
    red, green, blue, _ = decode_clip(path)[1][0, 14, 20].tolist()
    assert red > 200 and max(green, blue) < 100 and probe_video(path).colour_transfer == ColorTrc.BT709


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.avi", "mpeg4"), ("a.ts", "libx264"), ("a.wmv", "wmv2"), ("a.flv", "flv"), ("http:a.WEBM", "libvpx")],
)
def test_directory_gets_each_frame_and_a_table(predict, tmp_path, name, codec):
    directory = predict(write_clip(tmp_path / name, codec), "frames", kind="binary")
    rows = list(csv.DictReader((directory / "frames.csv").read_text("utf-8-sig").splitlines()))
    assert [*(row["frame"] for row in rows), "frames.csv"] == sorted(path.name for path in directory.iterdir())
    assert [round(1000 * (float(row["seconds"]) - float(rows[0]["seconds"]))) for row in rows] == list(MILLISECONDS)
    for index, row in enumerate(rows):
        assert np.mean((np.array(Image.open(directory / row["frame"])) > 0) != (draw_frame(index)[..., 0] > 128)) < 0.02


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mpeg4"), ("a.mkv", "ffv1")])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.7])
def test_truncated_file_is_rejected(predict, tmp_path, name, codec, fraction):
    source = write_clip(tmp_path / name, codec, size=(240, 320))
    source.write_bytes(source.read_bytes()[: int(source.stat().st_size * fraction)])
    with pytest.raises(InputError, match=f"{name} is (truncated|damaged)"):
        predict(source, "out.mp4")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:{port}/a.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_opens_no_file_or_url(predict, clip, tmp_path, playlist):
    clip.copy(tmp_path / "other.mp4")
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / "playlist.mp4").write_text(playlist.format(port=server.getsockname()[1]))
        with pytest.raises(InputError, match="not a video of a supported format"):
            predict(tmp_path / "playlist.mp4", "out.mp4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("output_name", "options", "message"),
    [
        ("mine.mp4", {}, "exists"),
        (".", {}, "not empty"),
        ("mine.mp4/frames", {}, "is a file"),
        ("out.avi", {}, "use .mp4"),
        ("out.gif", {}, "use .mp4"),
        ("out.mp4", {"crop": True}, "for photos"),
        ("out.mp4", {"format": "webp"}, "need a directory"),
    ],
)
def test_invalid_output_is_rejected(predict, clip, tmp_path, output_name, options, message):
    (tmp_path / "mine.mp4").write_text("mine")
    with pytest.raises(InputError, match=message):
        predict(clip, output_name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("output_name", ["out.webm", "frames"])
def test_interruption_leaves_no_file(predict, clip, tmp_path, monkeypatch, output_name):
    images = [draw_frame(0)] * 6

    def render_or_interrupt(*arguments, **options):
        if not images:
            raise KeyboardInterrupt
        return images.pop()

    monkeypatch.setattr(video, "render_prediction", render_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        predict(clip, output_name)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_videos_in_a_directory_of_photos_are_ignored(predict, clip, tmp_path):
    (photos := tmp_path / "photos.mov").mkdir()
    clip.copy_into(photos)
    Image.fromarray(draw_frame(0)).save(photos / "photo.jpg")
    assert sorted(path.name for path in predict(photos, "out").iterdir()) == ["confidence.csv", "photo.png"]
