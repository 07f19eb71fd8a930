"""Images, folders and videos, as frames of a model's input."""

import os
import socket
import struct
import threading
import zlib

import av
import numpy as np
import pytest
from PIL import Image

from latpred.agent.worker.encodings import decode, encode
from latpred.errors import ClusterError, UsageError
from latpred.graph.structure import Tensor
from latpred.pipeline.frames.inputs import FrameReader
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.preprocessing import preprocessing_of
from latpred.tensor_encodings import typical_bytes

RED, BLUE = (255, 0, 0), (0, 0, 255)


def reader(shape=(1, 8, 8, 3), dtype="uint8", on_skip=None, **settings):
    return FrameReader([Tensor("x", shape, dtype)], preprocessing_of(**settings), on_skip)


def tensor_of(item, *arguments, **settings):
    (sample,) = reader(*arguments, **settings).frames([item])
    return sample.arrays["x"]


def halves(size=(64, 32)):
    """Red on the left, and blue on the right."""
    image = Image.new("RGB", size, BLUE)
    image.paste(RED, (0, 0, size[0] // 2, size[1]))
    return image


def write_video(path, images, codec="libx264", rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10)
        stream.width, stream.height = images[0].size
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    if rotation:  # a quarter turn clockwise, in the track's header, as a phone writes it
        data, one = path.read_bytes(), 1 << 16
        at = data.index(b"tkhd") + 44
        path.write_bytes(data[:at] + struct.pack(">5i", 0, one, 0, -one, 0) + data[at + 20 :])
    return path


def greys(count):
    return [Image.new("RGB", (32, 32), (20 * x,) * 3) for x in range(count)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 0.2, 0]),
        ({"normalize": "-1..1", "channels": "BGR"}, [-1, -0.6, 1]),
        ({"normalize": "0..255"}, [255, 51, 0]),
        ({"normalize": "ImageNet", "channels": "bgr"}, [-1.8044, -1.1429, 2.2489]),
        ({"mean": "0.5, 0.2, 0", "std": 0.5}, [1, 0, 0]),
        ({"mean": [104, 117, 123]}, [151, -66, -123]),
    ],
)
def test_pixels_are_ordered_and_normalised_as_stated(settings, expected):
    found = tensor_of(Image.new("RGB", (9, 9), (255, 51, 0)), (1, 3, 4, 6), "float32", **settings)
    assert (found.shape, found.dtype) == ((1, 3, 4, 6), "float32")
    assert found[0, :, 2, 2] == pytest.approx(expected, abs=1e-3)


def test_layout_and_type_come_from_the_model():
    assert tensor_of(halves(), (8, 8, 3), "int8")[0, 0].tolist() == [127, -128, -128]
    assert tensor_of(halves(), (1, 1, 8, 8))[0, 0, 0, [0, 7]].tolist() == [76, 29]
    with pytest.raises(UsageError, match=r"\[4, 3, 8, 8\]: an image needs a batch of one"):
        tensor_of(halves(), (4, 3, 8, 8))


def test_each_way_to_resize_keeps_its_part_of_the_picture():
    ramp = Image.fromarray(np.tile(np.arange(256, dtype=np.uint8), (128, 1)))
    corners = {
        resize: tensor_of(ramp, resize=resize)[0, [0, 4], 0, 0].tolist()
        for resize in ("crop", "stretch", "pad", "16")
    }
    expected = {"crop": [72, 72], "stretch": [19, 19], "pad": [114, 19], "16": [100, 100]}
    assert corners == {key: pytest.approx(x, abs=1) for key, x in expected.items()}
    with pytest.raises(UsageError, match="too small to crop 8 × 8"):
        tensor_of(ramp, resize=4)


def test_what_was_assumed_is_said_only_of_images_for_a_float_model():
    for dtype, settings, item, is_said in [
        ("float32", {}, halves(), True),
        ("float32", {}, np.zeros((1, 8, 8, 3), np.float32), False),
        ("float32", {"normalize": "0..1"}, halves(), False),
        ("uint8", {}, halves(), False),
    ]:
        list((frames := reader(dtype=dtype, **settings)).frames([item]))
        assert any("pixels from 0 to 1" in x for x in frames.warnings) == is_said


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.new("L", (8, 8), 70), (70, 70, 70)),
        ("deep.png", Image.fromarray(np.full((8, 8), 257 * 70, np.uint16)), (70, 70, 70)),
        ("float.tif", Image.new("F", (8, 8), 0.2), (51, 51, 51)),
        ("clear.png", Image.new("RGBA", (8, 8), (255, 0, 0, 51)), (255, 204, 204)),
        ("palette.gif", Image.new("RGB", (8, 8), BLUE).quantize(), BLUE),
        ("print.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), RED),
    ],
)
def test_every_kind_of_pixel_keeps_its_colour(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert tensor_of(tmp_path / name)[0, 4, 4].tolist() == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif", "turned.mp4"])
def test_a_turned_camera_gives_an_upright_frame(tmp_path, name):
    path, exif = tmp_path / name, Image.Exif()
    exif[0x112] = 6
    if name.endswith("mp4"):
        write_video(path, [halves()], rotation=90)
    else:
        halves().save(path, exif=exif)
    found = tensor_of(path, resize="stretch")[0].astype(int)
    assert abs(found[0] - RED).max() < 20 > abs(found[-1] - BLUE).max()


def test_a_folder_is_read_in_natural_order_without_its_strays(tmp_path):
    names = ["a2.PNG", "A9.jpeg", "a10.png", "b.JPG"]
    for name in names:
        halves().save(tmp_path / name)
    for stray in ("._a2.png", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "old.jpg").mkdir()
    assert [x.source for x in reader().frames([tmp_path])] == [str(tmp_path / x) for x in names]
    assert reader().count([tmp_path]) == 4
    with pytest.raises(UsageError, match="holds no images"):
        reader().count([tmp_path / "old.jpg"])


def test_a_damaged_image_stops_or_is_skipped_and_is_named(tmp_path):
    for name in ("1.jpg", "2.jpg", "3.jpg"):
        Image.effect_noise((64, 64), 50).save(tmp_path / name)
    os.truncate(tmp_path / "2.jpg", 900)
    frames = reader().frames([tmp_path])
    assert next(frames).source.endswith("1.jpg")
    with pytest.raises(UsageError, match=r"2\.jpg cannot be read.*--skip-damaged"):
        next(frames)
    skips = []
    assert len(list(reader(on_skip=skips.append).frames([tmp_path]))) == 2
    assert ["2.jpg" in x for x in skips] == [True]


@pytest.mark.parametrize("side", [9_500, 60_000])
def test_an_image_past_the_limit_is_refused_by_its_header(tmp_path, side, recwarn):
    halves().save(path := tmp_path / "vast.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(UsageError, match=r"vast\.png .*past the limit of 80 million"):
        tensor_of(path)
    assert not recwarn


def test_a_video_past_the_limit_is_refused_by_its_header(tmp_path):
    (path := tmp_path / "vast.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1\nFRAME\n")
    with pytest.raises(UsageError, match="past the limit of 36 million"):
        reader().count([path])


def test_a_video_streams_in_order_also_from_a_pipe(tmp_path):
    data = write_video(tmp_path / "clip.mkv", greys(8)).read_bytes()
    os.mkfifo(pipe := tmp_path / "camera")
    assert reader().count([pipe]) is None
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    for path in (pipe, tmp_path / "clip.mkv"):
        found = [(x.source, round(x.arrays["x"].mean() / 20)) for x in reader().frames([path])]
        assert found == [(f"{path}#{x}", x) for x in range(8)]


def test_a_damaged_video_frame_stops_or_is_skipped_and_is_named(tmp_path):
    path = write_video(tmp_path / "clip.avi", greys(5), "mjpeg")
    data = path.read_bytes()
    third = [at for at in range(len(data)) if data.startswith(b"\xff\xd8\xff", at)][2]
    end = data.index(b"\xff\xd9", third)
    path.write_bytes(data[:third] + bytes(end - third) + data[end:])
    with pytest.raises(UsageError, match=r"Frame 2 of .*clip\.avi is damaged"):
        list(reader().frames([path]))
    assert [x.source[-1] for x in reader(on_skip=print).frames([path])] == list("0134")


def test_a_playlist_opens_nothing(tmp_path):
    write_video(tmp_path / "part.ts", greys(3))
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/part.ts"
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        (tmp_path / "list.m3u8").write_text(hls)
        (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile part.ts\n")
        for given in (tmp_path / "list.m3u8", tmp_path / "list.mp4", address):
            with pytest.raises(UsageError, match=r"playlist is not followed|on this machine"):
                list(reader().frames([given]))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_synthetic_frames_compress_as_photographs_and_survive_as_pixels():
    shape, settings = (1, 3, 224, 224), {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]}
    frame = next(reader(shape, "float32", **settings).random(True))["x"]
    typical = typical_bytes("jpeg", shape, "float32")
    assert len(encode(frame, {"name": "jpeg", **settings})) == pytest.approx(typical, rel=0.15)
    pixels = {"name": "uint8", **settings}
    assert np.array_equal(decode(encode(frame, pixels), pixels, shape, "float32"), frame)


def cluster_with(tmp_path, images):
    (path := tmp_path / "lab.toml").write_text(f'source = "a"\nhosts.a.gflops = 1\n{images}')
    return read_cluster(path)


def test_flags_win_over_the_cluster_file(tmp_path):
    stated = cluster_with(tmp_path, '[Images]\nResize = 256\nmean = [1, 1, 0.5]\nchannels = "BGR"')
    merged = preprocessing_of(normalize="imagenet").over(stated.preprocessing)
    assert merged == preprocessing_of("256", "bgr", "imagenet")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('resize = "strech"', r"'resize' in \[images\] .* Did you mean 'stretch'"),
        ("resize = 0", "the shorter side"),
        ("std = 0", "positive number"),
        ('mean = "0,485"', "decimal point"),
        ("mean = 127.5\nstd = 0.5", "different scales"),
        ('mean = 0.5\nnormalize = "imagenet"', "Give it, or those two"),
        ('normalise = "imagenet"', "Did you mean 'normalize'"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, line, message):
    with pytest.raises(ClusterError, match=message):
        cluster_with(tmp_path, f"[images]\n{line}")


def test_a_pipe_that_has_ended_is_not_called_damaged():
    end, other_end = os.pipe()
    os.close(other_end)
    with os.fdopen(end), pytest.raises(UsageError, match="has ended, or carries no video"):
        list(reader().frames([f"/dev/fd/{end}"]))
