import gzip

import numpy as np
import pytest

from latpred.errors import UsageError
from latpred.training.data_files import read_labelled
from latpred.training.schemes import Recipe
from latpred.training.shares import checked_shares, divided

IMAGES, LABELS = np.arange(48, dtype="u1").reshape(3, 4, 4), np.array([2, 0, 1], "u1")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.mark.parametrize(
    ("name", "pack"), [("train-{}-idx3-ubyte.gz", gzip.compress), ("TRAIN-{}.IDX3-UBYTE", bytes)]
)
def test_idx_files_packed_or_not(tmp_path, name, pack):
    for role, array in (("images", IMAGES), ("labels", LABELS)):
        (tmp_path / name.format(role)).write_bytes(pack(idx(array)))
    found = read_labelled(tmp_path, "train", True)
    assert (found.samples.tolist(), found.labels.tolist()) == (IMAGES[:, None].tolist(), [2, 0, 1])
    assert read_labelled(tmp_path, "test", False) is None


@pytest.mark.parametrize(
    "names", [("x", "y"), ("X_train", "Y_train"), ("train_images", "train_labels")]
)
def test_npz_files_with_their_channels_last(tmp_path, names):
    np.savez(tmp_path / "a b.npz", **{names[0]: np.ones((3, 4, 5, 3)), names[1]: LABELS[:, None]})
    for path in (tmp_path, tmp_path / "a b.npz"):
        assert read_labelled(path, "train", True).samples.shape == (3, 3, 4, 5)
        assert read_labelled(path, "test", False) is None


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES}, "no train labels"),
        ({"x": IMAGES, "y": LABELS[:2]}, "one class number for each"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "empty"),
        ({"x": IMAGES, "y": LABELS / 4}, "not class numbers"),
        ({"x": IMAGES, "y": np.array([{}, {}, {}])}, "arrays of numbers"),
    ],
)
def test_bad_arrays(tmp_path, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(UsageError, match=cause):
        read_labelled(tmp_path / "data.npz", "train", True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (idx(IMAGES)[:-1], "length"),
        (b"<html>", "not an IDX"),
        (b"\0\0\x08\x02" + b"\xff" * 8, "4 GB"),
    ],
)
def test_bad_idx_files(tmp_path, data, cause):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        read_labelled(tmp_path, "train", True)


@pytest.mark.parametrize("seed", range(3))
def test_shares_cover_the_data_once_and_dirichlet_ones_are_skewed(seed):
    labels, skews = np.arange(2000) % 10, []
    for shares in ("even", "Dirichlet=100", "dirichlet:0.1"):
        parts = divided(2000, lambda: labels, checked_shares(shares), 5, seed)
        assert sorted(np.concatenate(parts)) == list(range(2000))
        skews.append(np.mean([np.bincount(labels[own]).max() / len(own) for own in parts]))
    assert max(skews[:2]) < 0.15 < 0.25 < skews[2]


def test_no_batch_has_a_single_sample_unless_it_must():
    recipe = Recipe("split", 1, 4, "adam", 0.1, 0, "even")
    assert [recipe.batch_sizes(n) for n in (1, 8, 9, 10)] == [[1], [4, 4], [4, 5], [4, 4, 2]]
