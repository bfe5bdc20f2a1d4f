"""Arrays that have only `__cuda_array_interface__`."""

import cuda_runtime
import numpy as np
import pytest
from tensors import DeviceMemory, assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1::2, 2:], np.s_[::-1, ::-3], np.s_[:0]], ids=str)
def test_views_go_both_ways(part):
    memory = DeviceMemory(pattern((30, 40), seed=1))
    array, expected = memory.array(view=lambda a: a[part]), memory.initial.copy()
    assert_same(cuferry.to_numpy(array), expected[part])
    expected[part] = pattern(expected[part].shape, seed=2)
    cuferry.copy(expected[part], array)
    assert_same(memory.read(), expected)


def test_an_array_is_read_after_its_stream_s_work(stream):
    memory = DeviceMemory(np.zeros(8, "B"))
    cuda_runtime.delay(stream)
    cuda_runtime.memset_async(memory.address, 7, 8, stream)
    assert (cuferry.to_numpy(memory.array(stream)) == 7).all()


def test_an_array_s_device_is_found(two_devices):
    memory = DeviceMemory(pattern((1 << 20,)), device=1)
    before = cuferry.stats(1)
    assert_same(cuferry.to_numpy(memory.array()), memory.initial)
    assert cuferry.stats(1) != before


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mask": object()}, TypeError, "is a masked array"),
        ({"typestr": "|O"}, TypeError, "has an unsupported dtype"),
        ({"typestr": "?!"}, BufferError, "has a malformed"),
        ({"strides": (4, 4)}, BufferError, "has a malformed"),
        ({"data": (0, False)}, BufferError, "has no memory"),
    ],
)
def test_an_unusable_interface_is_named(change, error, message):
    array = DeviceMemory(pattern((4,))).array()
    array.__cuda_array_interface__ |= change
    with pytest.raises(error, match=f"the source {message}"):
        cuferry.copy(array, np.zeros(4, "f4"))


def test_a_read_only_array_is_no_destination():
    memory = DeviceMemory(pattern((4,)))
    array = memory.array()
    array.__cuda_array_interface__["data"] = memory.address, True
    with pytest.raises(ValueError, match="the destination is read-only"):
        cuferry.copy(np.zeros(4, "f4"), array)
