"""Saving and loading."""

import os

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from handmade_files import field, file_of
from tensors import BF16, DTYPES, DeviceMemory, assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")

VALUES = {str(dtype): pattern((3, 5), dtype, seed) for seed, dtype in enumerate(DTYPES)} | {
    "scalar": pattern(()),
    "empty": pattern((0, 4)),
    'größe "1"': pattern((9 << 20,), "B"),
}
NUMPY_VALUES = {name: each for name, each in VALUES.items() if each.dtype.isbuiltin == 1}


def test_tensors_survive_a_round_trip(src_memory, dst_memory, path):
    cuferry.save(path, {name: src_memory(each).tensor() for name, each in VALUES.items()})
    memories = {name: dst_memory(np.zeros_like(each)) for name, each in VALUES.items()}
    cuferry.load(path, {name: each.tensor() for name, each in memories.items()})
    arrays = cuferry.load(path)
    assert list(arrays) == list(VALUES)
    for name, expected in VALUES.items():
        assert_same(memories[name].read(), expected)
        assert_same(arrays[name], expected)


def test_strided_tensors_are_saved_and_filled(src_memory, dst_memory, path):
    src, dst = src_memory(pattern((6, 8), BF16, 1)), dst_memory(pattern((6, 8), BF16, 2))
    cuferry.save(path, {"a": src.tensor(lambda a: a[::-2].T), "b": src.tensor(lambda a: a[:, 0])})
    cuferry.load(path, {"a": dst.tensor(lambda a: a[1::2].T)})
    expected = dst.initial.copy()
    expected[1::2] = src.initial[::-2]
    assert_same(dst.read(), expected)
    assert_same(cuferry.load(path)["b"], src.initial[:, 0])


def test_one_file_takes_tensors_from_two_devices(two_devices, path):
    memories = [DeviceMemory(pattern((1 << 20,), seed=i), i) for i in range(2)]
    cuferry.save(path, {"a": memories[0].tensor(), "b": memories[1].tensor()})
    cuferry.load(path, {"a": memories[1].tensor(), "b": memories[0].tensor()})
    assert_same(memories[0].read(), memories[1].initial)
    assert_same(memories[1].read(), memories[0].initial)


def test_safetensors_reads_our_files(path):
    cuferry.save(path, VALUES, metadata={"format": "pt"}, sync=False)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"format": "pt"}
        assert file.get_slice("bfloat16").get_dtype() == "BF16"
        for name, expected in NUMPY_VALUES.items():
            assert_same(file.get_tensor(name), expected)


def test_we_read_safetensors_files(path):
    safetensors.numpy.save_file(VALUES, path, metadata={"format": "np"})
    arrays = cuferry.load(path)
    assert arrays.keys() == VALUES.keys()
    for name, expected in VALUES.items():
        assert_same(arrays[name], expected)


def test_a_file_may_be_empty_and_have_any_name(tmp_path):
    path = os.fsencode(tmp_path) + b"/\xff"
    cuferry.save(path, {})
    assert cuferry.load(path) == {}


@pytest.mark.parametrize(
    ("name", "second", "error", "message"),
    [
        ("c", lambda _: pattern((4,)), KeyError, "has no tensor named 'c'"),
        ("b", lambda _: pattern((5,)), ValueError, r"'b' in .* has shape \(4,\), but .* \(5,\)"),
        ("b", lambda _: pattern((4,), "i4"), TypeError, "'b' in .* has dtype float32, but"),
        ("b", lambda _: np.frombuffer(bytes(16), "f4"), ValueError, "'b' is read-only"),
        ("b", lambda first: first.tensor(lambda a: a[::-1]), ValueError, "'b' overlap"),
    ],
)
def test_a_refused_load_writes_nothing(dst_memory, path, name, second, error, message):
    cuferry.save(path, {"a": pattern((4,), seed=1), "b": pattern((4,), seed=2)}, sync=False)
    first = dst_memory(pattern((4,)))
    with pytest.raises(error, match=message):
        cuferry.load(path, {"a": first.tensor(), name: second(first)})
    assert_same(first.read(), first.initial)


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "message"),
    [
        ({"x": pattern((2,), "c16")}, None, TypeError, "'x' has dtype complex128"),
        ({"x": pattern((2,), ">f4")}, None, TypeError, "'x' has dtype >f4"),
        ({"__metadata__": b"a"}, None, ValueError, "reserved"),
        ({}, {"step": 1}, TypeError, "the metadata must map strings to strings"),
    ],
)
def test_a_refused_save_keeps_the_old_file(path, tensors, metadata, error, message):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        cuferry.save(path, tensors, metadata=metadata)
    assert path.read_bytes() == b"old"


def test_a_save_replaces_the_file_instead_of_changing_it(path):
    path.write_bytes(b"old")
    with open(path, "rb") as old:
        cuferry.save(path, {"x": b"new"})
        assert old.read() == b"old"
    assert bytes(cuferry.load(path)["x"]) == b"new"


@pytest.mark.parametrize("call", [cuferry.save, cuferry.load])
@pytest.mark.parametrize(("name", "error"), [("a/b", FileNotFoundError), (".", IsADirectoryError)])
def test_the_system_s_failures_are_os_errors(tmp_path, call, name, error):
    with pytest.raises(error) as raised:
        call(tmp_path / name, {})
    assert raised.value.filename == str(tmp_path / name)


MALFORMED = {
    "empty": (b"", "it has 0 bytes, but its header needs 8"),
    "cut_header": (file_of({"x": field()})[:20], "it has 20 bytes, but its header needs"),
    "huge_header": (b"\xff" * 16, "its header needs"),
    "cut_data": (file_of({"x": field()}, 7), "but its tensors end at"),
    "extra_data": (file_of({"x": field()}, 9), "but its tensors end at"),
    "not_json": (file_of(b"{x"), "not JSON"),
    "not_utf8": (file_of(b'{"\xff"}'), "not JSON"),
    "too_deep": (file_of(b"[" * 100_000), "not a valid safetensors file"),
    "not_an_object": (file_of([]), "not a JSON object"),
    "repeated": (file_of({"x": field(), "y": 0}).replace(b'"y"', b'"x"'), "names 'x' twice"),
    "repeated_field": (file_of(b'{"x":{"dtype":1,"dtype":2}}'), "names 'dtype' twice"),
    "too_deep_tensor": (file_of(b'{"x":' + b"[" * 100_000), "not a valid safetensors file"),
    "no_colon": (file_of(b'{"__metadata__" {}}', 0), "not JSON"),
    "no_comma": (file_of(b'{"__metadata__":{"a":"" "b":""}}', 0), "not JSON"),
    "last_comma": (file_of(b'{"__metadata__":{},}', 0), "not JSON"),
    "unclosed": (file_of(b'{"__metadata__":{}', 0), "not JSON"),
    "two_objects": (file_of(b"{} {}", 0), "not JSON"),
    "metadata_number": (file_of({"__metadata__": {"a": 1}}, 0), "'a' in its metadata is not a"),
    "65_dimensions": (file_of({"x": field(shape=[2] + [1] * 64)}), "'x' has 65 dimensions"),
    "huge_but_empty": (file_of({"x": field("F32", (0, 2**60), (0, 0))}, 0), "'x' has shape"),
    "no_fields": (file_of({"x": {}}), "'x' lacks"),
    "negative": (file_of({"x": field(offsets=(-8, 0))}), "'x' lacks"),
    "fractional": (file_of({"x": field(shape=(2.0,))}), "'x' lacks"),
    "half_a_byte": (file_of({"x": field("F4", (15,))}), "'x' has shape .* fills no whole bytes"),
    "backwards": (
        file_of({"x": field("F3", offsets=(0, 9)), "y": field("F3", offsets=(9, 8))}),
        "'y' ends before",
    ),
    "bad_tie": (file_of({"__metadata__": {"cuferry.tied:y": "x"}, "x": field()}), "not a position"),
    "wrong_size": (file_of({"x": field(shape=(3,))}), "needs 12 bytes, but its offsets span 8"),
    "gap": (file_of({"x": field(offsets=(4, 12))}, 12), "'x' starts at byte"),
    "overlap": (file_of({"x": field(), "y": field()}), "'y' starts at byte"),
}


@pytest.mark.parametrize(("contents", "message"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_file_is_refused(path, contents, message):
    path.write_bytes(contents)
    dst = pattern((2,))
    with pytest.raises(ValueError, match=message) as raised:
        cuferry.load(path, {"x": dst})
    assert path.name in str(raised.value)
    assert_same(dst, pattern((2,)))
