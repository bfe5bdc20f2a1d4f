"""CuPy's arrays."""

from types import SimpleNamespace

import cuda_runtime
import numpy as np
import pytest
from tensors import BF16, assert_same, pattern

import cuferry


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", ["?", "f4", "c16", BF16], ids=str)
@pytest.mark.parametrize("part", [np.s_[:], np.s_[1::2, 2:], np.s_[::-1, ::-3]], ids=str)
def test_views_go_both_ways(cupy, dtype, part):
    values = pattern((30, 40), dtype, 1)
    array = cupy.asarray(values)
    assert_same(cuferry.to_numpy(array[part]), values[part])
    values[part] = pattern(values[part].shape, dtype, 2)
    cuferry.copy(values[part], array[part])
    assert_same(array.get(), values)


def test_managed_memory_goes_both_ways(cupy):
    values = pattern((1000, 1000))
    array = cupy.ndarray(values.shape, values.dtype, cupy.cuda.malloc_managed(values.nbytes))
    cuferry.copy(values, array)
    assert_same(array.get(), values)
    assert_same(cuferry.to_numpy(array[:, ::2]), values[:, ::2])


def test_strides_that_split_elements_are_refused(cupy):
    array = cupy.ndarray((2,), "f4", cupy.cuda.alloc(16), strides=(6,))
    with pytest.raises(BufferError, match="split its elements"):
        cuferry.to_numpy(array)


@pytest.mark.parametrize("nbytes", [8, 4 << 20])
@pytest.mark.parametrize("side_stream", [False, True])
def test_calls_follow_the_current_stream(cupy, nbytes, side_stream):
    values = pattern((nbytes,), "B")
    with cupy.cuda.Stream(non_blocking=True) if side_stream else cupy.cuda.Stream.null as stream:
        array = cupy.asarray(values)
        cuferry.to_numpy(array)  # The first call may wait for the whole device.

        cuda_runtime.delay(stream.ptr)
        cuda_runtime.memset_async(array.data.ptr, 7, nbytes, stream.ptr)
        assert not stream.done
        assert (cuferry.to_numpy(array) == 7).all()

        cuda_runtime.delay(stream.ptr)
        cuda_runtime.memset_async(array.data.ptr, 9, nbytes, stream.ptr)
        cuferry.copy(values, array)
        assert_same(array.get(), values)


@pytest.mark.parametrize("side_stream", [False, True])
def test_async_copies_are_ordered_in_the_current_stream(cupy, side_stream):
    cuferry.prepare(0)
    result = np.zeros(4 << 20, "B")
    with cupy.cuda.Stream(non_blocking=True) if side_stream else cupy.cuda.Stream.null as stream:
        array = cupy.zeros(result.shape, "B")
        cuda_runtime.delay(stream.ptr, 0.5)
        cuda_runtime.memset_async(array.data.ptr, 7, array.nbytes, stream.ptr)
        transfer = cuferry.copy_async(array, result)
        cuda_runtime.memset_async(array.data.ptr, 9, array.nbytes, stream.ptr)
        assert not transfer.done()
        transfer.wait()
        stream.synchronize()
    assert (result == 7).all()


def test_the_cuda_array_interface_alone_is_enough(cupy):
    values = pattern((30, 40))
    array = cupy.asarray(values)[::-1, 1::2]
    bare = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    assert_same(cuferry.to_numpy(bare), values[::-1, 1::2])
