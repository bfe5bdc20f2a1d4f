"""The right bytes arrive, and no others change."""

import array
import gc
import mmap
import weakref

import numpy as np
import pytest
from tensors import BF16, DTYPES, DeviceMemory, HostMemory, assert_same, pattern

import cuferry

# Each picks 6 x 8 x 10 elements from a cube of 20.
CUBE = (20, 20, 20)
LAYOUTS = {
    "contiguous": lambda a: a.reshape(-1)[3:483].reshape(6, 8, 10),
    "box": lambda a: a[1:7, 2:10, 3:13],
    "stepped": lambda a: a[:18:3, :16:2, ::2],
    "transposed": lambda a: a[:10, :8, :6].T,
    "column_major": lambda a: a.reshape(-1)[:480].reshape(10, 8, 6).T,
    "last_reversed": lambda a: a[:6, :8, 9::-1],
    "all_reversed": lambda a: a[5::-1, 15::-2, 9::-1],
}
SOURCE_LAYOUTS = LAYOUTS | {"broadcast": lambda a: np.broadcast_to(a[0, :8, :1], (6, 8, 10))}


def expected_after(src, src_view, dst, dst_view):
    expected = dst.initial.copy()
    dst_view(expected)[...] = src_view(src.initial)
    return expected


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype("c16")], ids=str)
def test_every_dtype_keeps_its_bits(src_memory, dst_memory, dtype):
    src, dst = src_memory(pattern((9, 7), dtype, 1)), dst_memory(pattern((7, 9), dtype, 2))
    cuferry.copy(src.tensor(), dst.tensor(np.transpose))
    assert_same(dst.read(), src.initial.T)
    assert_same(cuferry.to_numpy(src.tensor()), src.initial)


@pytest.mark.parametrize("src_view", SOURCE_LAYOUTS.values(), ids=SOURCE_LAYOUTS)
def test_any_layout_goes_to_any_other_and_leaves_the_gaps(src_memory, dst_memory, src_view):
    src = src_memory(pattern(CUBE, BF16, 1))
    for dst_view in LAYOUTS.values():
        dst = dst_memory(pattern(CUBE, BF16, 2))
        cuferry.copy(src.tensor(src_view), dst.tensor(dst_view))
        assert_same(dst.read(), expected_after(src, src_view, dst, dst_view))


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a[:, 1:-2], lambda a: a[:, ::2], lambda a: a[::-1].T],
    ids=["contiguous", "rows", "elements", "reversed"],
)
def test_large_tensors_arrive(src_memory, dst_memory, view):
    src = src_memory(pattern((1025, 1027), seed=1))
    dst = dst_memory(pattern((1025, 1027), seed=2))
    cuferry.copy(src.tensor(view), dst.tensor(view))
    assert_same(dst.read(), expected_after(src, view, dst, view))
    assert_same(cuferry.to_numpy(src.tensor(view)), view(src.initial))


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2), (2,) * 12, (1,) * 62 + (2, 3)])
def test_any_rank_and_empty_tensors_work(src_memory, dst_memory, shape):
    src, dst = src_memory(pattern(shape, seed=1)), dst_memory(pattern(shape[::-1], seed=2))
    cuferry.copy(src.tensor(), dst.tensor(np.transpose))
    assert_same(dst.read(), src.initial.T)
    assert_same(cuferry.to_numpy(src.tensor()), src.initial)


def test_interleaved_views_of_one_tensor_are_no_overlap(src_memory):
    memory = src_memory(pattern((50, 8)))
    even, odd = (lambda a: a[:, ::2]), (lambda a: a[:, 1::2])
    cuferry.copy(memory.tensor(even), memory.tensor(odd))
    assert_same(memory.read(), expected_after(memory, even, memory, odd))


def test_a_host_stride_may_split_elements(cuda):
    records = pattern((100,), [("tag", "u1"), ("value", "f4")])
    assert_same(cuferry.to_numpy(records["value"]), records["value"])
    dst = DeviceMemory(pattern((100,), seed=1))
    cuferry.copy(records["value"], dst.tensor())
    assert_same(dst.read(), records["value"])


def test_a_negative_stride_that_was_divided_as_unsigned_is_understood(cuda):
    src = DeviceMemory(pattern((10,)))
    tensor = src.tensor(lambda a: a[::-1])
    tensor.managed.strides[0] = (2**64 - 4) // 4
    assert_same(cuferry.to_numpy(tensor), src.initial[::-1])


def test_buffers_are_tensors(cuda):
    device = DeviceMemory(np.zeros(5, np.uint8))
    cuferry.copy(b"hello", device.tensor())
    spaced, mapped = bytearray(b"." * 10), mmap.mmap(-1, 5)
    cuferry.copy_batch([(device.tensor(), memoryview(spaced)[::2]), (device.tensor(), mapped)])
    assert (spaced, mapped[:]) == (b"h.e.l.l.o.", b"hello")
    assert_same(cuferry.to_numpy(array.array("d", [1, 2])), np.array([1.0, 2.0]))


def test_a_batch_mixes_directions_layouts_and_dtypes(cuda):
    places, views = [HostMemory, DeviceMemory], list(LAYOUTS.values())
    cases = [
        (
            places[i % 2](pattern(CUBE, DTYPES[i % 13], i)),
            views[0 if i % 3 else i % 7],
            places[i // 2 % 2](pattern(CUBE, DTYPES[i % 13], 100 + i)),
            views[0 if i % 5 else i % 7],
        )
        for i in range(60)
    ]
    cuferry.copy_batch((src.tensor(a), dst.tensor(b)) for src, a, dst, b in cases)
    for src, a, dst, b in cases:
        assert_same(dst.read(), expected_after(src, a, dst, b))


def test_a_batch_may_read_one_source_many_times(src_memory, dst_memory):
    src, dst = src_memory(pattern((33,))), dst_memory(pattern((200, 33), seed=1))
    cuferry.copy_batch((src.tensor(), dst.tensor(lambda a, i=i: a[i])) for i in range(200))
    assert_same(dst.read(), np.tile(src.initial, (200, 1)))


def test_to_numpy_keeps_the_form_of_a_collection(cuda):
    values = {"z": pattern((1 << 20,)), 7: pattern((3, 2), BF16), "a": pattern((0,))}
    tensors = {key: DeviceMemory(each).tensor() for key, each in values.items()}
    as_dict, as_list = cuferry.to_numpy(tensors), cuferry.to_numpy(tuple(tensors.values()))
    assert list(as_dict) == list(values)
    for key, listed in zip(values, as_list, strict=True):
        assert_same(as_dict[key], values[key])
        assert_same(listed, values[key])
        assert listed.flags.writeable and listed.flags.c_contiguous
    assert (cuferry.to_numpy({}), cuferry.to_numpy([])) == ({}, [])


def test_one_kept_array_holds_no_other_memory():
    first, second = cuferry.to_numpy([pattern((1 << 20,), seed=1), pattern((1 << 20,), seed=2)])
    memory = weakref.ref(first.base)
    del first
    assert memory() is None
    assert_same(second, pattern((1 << 20,), seed=2))


def test_a_call_lets_go_of_its_tensors():
    class Producer:
        def __init__(self, values):
            self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    src, dst = pattern((4,)), bytearray(16)
    alive = weakref.ref(src)
    cuferry.copy(Producer(src), memoryview(dst).cast("f"))
    assert dst == src.tobytes()
    del src
    gc.collect()
    assert alive() is None
    dst.clear()  # Raises while its buffer is exported.


@pytest.mark.parametrize("view", LAYOUTS.values(), ids=LAYOUTS)
def test_tensors_may_be_on_different_devices(two_devices, view):
    src, dst = DeviceMemory(pattern(CUBE, seed=1), 1), DeviceMemory(pattern(CUBE, seed=2), 0)
    cuferry.copy(src.tensor(view), dst.tensor(LAYOUTS["box"]))
    arrays = cuferry.to_numpy([src.tensor(view), dst.tensor()])
    assert_same(arrays[0], view(src.initial))
    assert_same(arrays[1], expected_after(src, view, dst, LAYOUTS["box"]))


@pytest.mark.parametrize("view", [np.transpose, np.flip], ids=["transposed", "reversed"])
def test_sides_that_share_a_layout_are_one_piece(src_memory, dst_memory, view):
    src, dst = src_memory(pattern((5, 7), seed=1)), dst_memory(pattern((5, 7), seed=2))
    cuferry.copy(src.tensor(view), dst.tensor(view))
    assert_same(dst.read(), src.initial)


def test_an_image_goes_into_planes_with_its_channels_reversed(cuda):
    image, planes = pattern((108, 192, 3), "B"), DeviceMemory(np.zeros((3, 108, 192), "B"))
    cuferry.copy(image[..., ::-1].transpose(2, 0, 1), planes.tensor())
    assert_same(planes.read(), image[..., ::-1].transpose(2, 0, 1))
