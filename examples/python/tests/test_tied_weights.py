"""Tensors that share memory, in `save` and in `load`."""

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from handmade_files import file_of
from tensors import assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")

WEIGHT = pattern((8, 8), seed=1)


def metadata_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def test_a_tied_weight_is_stored_once_and_loads_under_every_name(src_memory, dst_memory, path):
    src, names = src_memory(WEIGHT), ["z:\n", "b", "y", "a", "c", "x"]
    tensors = {name: src.tensor() for name in names} | {"b": b"b", "c": b"c"}
    cuferry.save(path, tensors)
    assert safetensors.numpy.load_file(path).keys() == {"z:\n", "b", "c"}

    arrays = cuferry.load(path)
    assert list(arrays) == names
    assert not np.shares_memory(arrays["x"], arrays["y"])
    assert_same(arrays["x"], WEIGHT)

    tied, untied = dst_memory(pattern((8, 8))), dst_memory(pattern((8, 8)))
    cuferry.load(path, {"x": tied.tensor(), "y": tied.tensor(), "a": untied.tensor()})
    assert_same(tied.read(), WEIGHT)
    assert_same(untied.read(), WEIGHT)


def test_read_only_and_empty_tensors_are_not_tied(path):
    constant, nothing = b"same", np.zeros(0)
    cuferry.save(path, {"a": constant, "b": constant, "c": nothing, "d": nothing})
    assert safetensors.numpy.load_file(path).keys() == set("abcd")
    assert metadata_of(path) is None


def test_a_tied_weight_that_version_0_1_stored_twice_loads(dst_memory, path):
    header = (
        b'{"a":{"dtype":"F32","shape":[8,8],"data_offsets":[0,256]},'
        b'"b":{"dtype":"F32","shape":[8,8],"data_offsets":[256,512]}}   '
    )
    path.write_bytes(file_of(header, WEIGHT.tobytes() * 2))
    dst = dst_memory(pattern((8, 8)))
    cuferry.load(path, {"a": dst.tensor(), "b": dst.tensor()})
    assert_same(dst.read(), WEIGHT)


def test_tied_entries_are_compared_to_their_last_bit(dst_memory, path):
    first = pattern(((3 << 20) + 5,), "B")
    second = first.copy()
    second[-1] ^= 1
    cuferry.save(path, {"a": first, "b": first.copy(), "c": second}, sync=False)
    dst = dst_memory(np.zeros_like(first))
    with pytest.raises(ValueError, match="'a' and destination 'c' overlap .* different values"):
        cuferry.load(path, {name: dst.tensor() for name in "abc"})
    assert not dst.read().any()


# Each pair of views has the element [3, 3] in common.
SHARING = {
    "whole_and_row": (lambda a: a, lambda a: a[3]),
    "partly": (lambda a: a[:4], lambda a: a[3:]),
    "row_and_column": (lambda a: a[3], lambda a: a[:, 3]),
    "transposed": (lambda a: a, lambda a: a.T),
    "reversed": (lambda a: a[::-1, ::-1], lambda a: a[1::2]),
    "other_dtype": (lambda a: a, lambda a: a.view("u2")),
    "scalar": (lambda a: a[3, 3, ...], lambda a: a[2:]),
}


@pytest.mark.parametrize("views", SHARING.values(), ids=SHARING)
def test_views_that_share_memory_load_back(src_memory, dst_memory, path, views):
    values = WEIGHT.copy()
    values[3, 3] = np.nan
    src, dst = src_memory(values), dst_memory(pattern((8, 8)))
    cuferry.save(path, {"a": src.tensor(views[0]), "b": src.tensor(views[1])}, sync=False)
    cuferry.load(path, {"a": dst.tensor(views[0]), "b": dst.tensor(views[1])})
    expected = dst.initial.copy()
    for view, array in zip(views, cuferry.load(path).values(), strict=True):
        view(expected)[...] = view(values)
        assert_same(array, view(values))
    assert_same(dst.read(), expected)


@pytest.mark.parametrize("views", SHARING.values(), ids=SHARING)
def test_entries_that_differ_on_shared_memory_are_named(dst_memory, path, views):
    first, second = WEIGHT.copy(), WEIGHT.copy()
    first[3, 3], second[3, 3] = 0.0, -0.0
    saved = {"apart": WEIGHT, "agrees": WEIGHT[2:3], "a": views[0](first), "b": views[1](second)}
    cuferry.save(path, saved, sync=False)
    apart, dst = dst_memory(pattern((8, 8))), dst_memory(pattern((8, 8)))
    tensors = {"apart": apart.tensor(), "agrees": dst.tensor(lambda a: a[2:3])}
    tensors |= {"a": dst.tensor(views[0]), "b": dst.tensor(views[1])}
    with pytest.raises(ValueError, match="'[ab]' and destination '[ab]' overlap .* different"):
        cuferry.load(path, tensors)
    assert_same(dst.read(), dst.initial)
    assert_same(apart.read(), apart.initial)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[2:5, ::2]])
def test_a_name_may_be_absent_if_another_fills_its_memory(dst_memory, path, view):
    safetensors.numpy.save_file({"kept": WEIGHT}, path, metadata={"dropped": "kept"})
    dst = dst_memory(pattern((8, 8)))
    cuferry.load(path, {"dropped": dst.tensor(view), "kept": dst.tensor()})
    assert_same(dst.read(), WEIGHT)


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        (np.s_[:4], np.s_[4:]),
        (np.s_[:4], np.s_[3:5]),
        (np.s_[:4], np.s_[:]),
        (np.s_[::2], np.s_[:3]),
    ],
    ids=["apart", "partly", "larger", "gaps"],
)
def test_an_absent_name_that_would_stay_unfilled_is_refused(dst_memory, path, kept, dropped):
    # This note of `save_model` is the same for a slice or a transpose, so it can't fill a tensor.
    safetensors.numpy.save_file({"kept": WEIGHT[:4]}, path, metadata={"dropped": "kept"})
    dst = dst_memory(pattern((8, 8)))
    tensors = {"kept": dst.tensor(lambda a: a[kept]), "dropped": dst.tensor(lambda a: a[dropped])}
    with pytest.raises(KeyError, match="has no tensor named 'dropped'"):
        cuferry.load(path, tensors)
    assert_same(dst.read(), dst.initial)


def test_ties_in_copied_metadata_never_hide_or_invent_a_tensor(path):
    other = pattern((8, 8), seed=2)
    cuferry.save(path, {"a": WEIGHT, "b": WEIGHT}, metadata={"b": "the user's"})
    metadata = metadata_of(path)

    cuferry.save(path, {"a": WEIGHT}, metadata=metadata)
    assert metadata_of(path) == {"b": "the user's"}
    safetensors.numpy.save_file({"a": WEIGHT, "b": other}, path, metadata=metadata)
    assert_same(cuferry.load(path)["b"], other)
    safetensors.numpy.save_file({"c": other}, path, metadata=metadata)
    assert list(cuferry.load(path)) == ["c"]
