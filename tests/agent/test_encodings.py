"""Encodings lose little, keep what must be exact, and refuse data that does not fit."""

import io
import sys
import tracemalloc

import numpy as np
import pytest
import zstandard
from PIL import Image

from latpred.agent.protocol.pipeline import RefusalError
from latpred.agent.worker.encodings import check_libraries, decode, encode
from latpred.tensor_encodings import can_encode, typical_bytes

NAMES = ("float16", "int8", "uint8", "jpeg")
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SHAPE = (1, 3, 32, 48)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def crossed(array, name, **image):
    encoding = {"name": name, **image}
    data = encode(array, encoding)
    found = decode(data, encoding, array.shape, array.dtype.name)
    assert (found.shape, found.dtype) == (array.shape, array.dtype)
    assert len(data) <= array.nbytes
    return found, len(data)


def pixels(channels):
    rows, columns = np.mgrid[:32, :48]
    planes = [40 + 2 * rows + columns, 220 - 3 * columns, 60 + 4 * rows][:channels]
    return np.stack([np.stack(planes, -1), np.stack(planes, -1)[::-1]]).astype(np.uint8)


def test_float16_saturates_and_keeps_what_is_no_number():
    values = noise(100)
    values[:5] = 1e9, -3e38, np.inf, -np.inf, np.nan
    found, size = crossed(values, "float16")
    np.testing.assert_array_equal(found[:5], [65504, -65504, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(found[5:], values[5:], rtol=1e-3)
    assert size == 200


@pytest.mark.parametrize(
    ("shape", "outlier", "layout"),
    [
        ((1, 32, 14, 14), np.s_[:, 3], {}),
        ((1, 14, 14, 32), np.s_[..., 3], {}),
        ((2, 14, 20, 32), np.s_[..., 3], {"layout": "NHWC"}),
        ((1, 50, 96), np.s_[..., 3], {}),
        ((1, 1, 1024), np.s_[..., :64], {}),
    ],
)
def test_an_outlier_coarsens_only_its_own_channel_and_zero_stays_exact(shape, outlier, layout):
    values = noise(*shape)
    values[abs(values) < 0.5] = 0
    values[outlier] *= 1000
    found, size = crossed(values, "int8", **layout)
    assert size < values.nbytes / 3.3 and not found[values == 0].any()
    error = abs(found - values)
    error[outlier] /= 1000
    assert 0 < error.max() < 0.02


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, np.finfo(np.float32).min])
def test_a_tensor_with_a_mask_or_no_number_crosses_as_it_is(name, odd):
    values = noise(*SHAPE)
    values[0, 1, 2, 3] = odd
    np.testing.assert_array_equal(crossed(values, name)[0], values)


@pytest.mark.parametrize("name", NAMES[:2])
def test_indices_and_shapes_in_floats_stay_exact(name):
    for values in (np.arange(5000, dtype=np.float32), np.float32([1, 3, 0.3337, 2049])):
        np.testing.assert_array_equal(crossed(values, name)[0], values)


@pytest.mark.parametrize("name", NAMES)
def test_constant_empty_and_other_types_of_tensor_cross(name):
    for value in (0, 0.25, -7.5):
        for dtype in ("float16", "float32", "float64"):
            found, _ = crossed(np.full(SHAPE, value, dtype), name)
            np.testing.assert_allclose(found, value, rtol=1e-6)
    for values in (noise(0, 3, 32, 32), noise(), np.arange(4608).reshape(SHAPE)):
        assert not can_encode(name, values.shape, values.dtype.name)
        np.testing.assert_array_equal(crossed(values, name)[0], values)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_frame_made_from_pixels_is_exact_in_uint8_and_close_as_a_jpeg(channels, axes):
    mean, std = MEAN[:channels], STD[:channels]
    frame = ((pixels(channels) / 255 - mean) / std).astype(np.float32).transpose(axes)
    found, size = crossed(frame, "uint8", mean=mean.tolist(), std=std.tolist())
    np.testing.assert_array_equal(found, frame)
    assert size == typical_bytes("uint8", frame.shape, "float32")
    for image in ({}, {"mean": mean.tolist(), "std": std.tolist()}, {"mean": [0], "std": [1]}):
        assert abs(crossed(frame, "uint8", **image)[0] - frame).max() < 0.01
        found, size = crossed(frame, "jpeg", **image)
        assert size < frame.size / 2 and abs(found - frame).mean() < 0.03


@pytest.mark.parametrize(("dtype", "black"), [("uint8", 0), ("int8", -128)])
def test_a_model_that_takes_pixels_gets_a_jpeg_too(dtype, black):
    frame = (pixels(3).astype(int) + black).astype(dtype)
    found, size = crossed(frame, "jpeg")
    assert size < frame.size / 4 and abs(found.astype(int) - frame).mean() < 2


@pytest.mark.parametrize("name", NAMES)
def test_damaged_data_is_refused(name):
    data = encode(noise(*SHAPE), {"name": name})
    for damaged in (b"", data[:7], data[: len(data) // 2], bytes(10**5), b"\xff" * 999):
        with pytest.raises(RefusalError, match="damaged"):
            decode(damaged, {"name": name}, SHAPE, "float32")


def test_data_that_would_unpack_past_the_shape_is_refused_before_memory_is_taken():
    file = io.BytesIO()
    Image.new("RGB", (48, 32)).save(file, "JPEG")
    huge = file.getvalue().replace(b"\x08\x00\x20\x00\x30", b"\x08\xf0\x00\xf0\x00")
    zeros = bytes(50_000_000)
    unsized = zstandard.ZstdCompressor(write_content_size=False).compress(zeros)
    bombs = [("jpeg", bytes(24) + huge)]
    bombs += [("int8", x) for x in (zstandard.compress(zeros), unsized)]
    for name, data in bombs:
        tracemalloc.start()
        with pytest.raises(RefusalError):
            decode(data, {"name": name}, SHAPE, "float32")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 5_000_000


def test_a_missing_library_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    check_libraries([{"name": "float16"}, {"name": "jpeg"}])
    with pytest.raises(RefusalError, match="pip install zstandard"):
        check_libraries([{"name": "int8"}])
