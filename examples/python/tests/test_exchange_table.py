"""Producers that have DLPack's C exchange table."""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_int, c_int32, c_uint32, c_void_p, py_object

import cuda_runtime
import numpy as np
import pytest
from tensors import DeviceMemory, assert_same, new_capsule, pattern

import cuferry

Export = PYFUNCTYPE(c_int, py_object, POINTER(c_void_p))
CurrentStream = PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
Deleter = PYFUNCTYPE(None, c_void_p)


class Table(ctypes.Structure):
    """DLPackExchangeAPI, with its header written out."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("previous", c_void_p),
        ("allocate", c_void_p),
        ("export", Export),
        ("import_", c_void_p),
        ("describe", c_void_p),
        ("current_stream", CurrentStream),
    )


@pytest.fixture
def framework(stream):
    """A tensor class that has nothing but the table, and counts its exports that are still held."""

    def export(tensor, out):
        Tensor.exports += 1
        out[0] = ctypes.addressof(tensor.described.managed)
        return 0

    def delete(_):
        Tensor.exports -= 1

    def current_stream(_kind, _device, out):
        out[0] = stream
        return 0

    class Tensor:
        exports = 0
        deleter = Deleter(delete)
        table = Table(1, 3, export=Export(export), current_stream=CurrentStream(current_stream))
        # A consumer must pass over a version that it doesn't know.
        newer_table = Table(2, 0, ctypes.addressof(table))
        __dlpack_c_exchange_api__ = new_capsule(
            ctypes.addressof(newer_table), b"dlpack_exchange_api", None
        )

        def __init__(self, memory):
            self.described = memory.tensor()
            self.described.managed.deleter = ctypes.cast(self.deleter, c_void_p)

    return Tensor


@pytest.mark.parametrize("way", ["copy", "copy_async", "to_numpy"])
def test_a_call_follows_the_current_stream_and_releases_the_export(framework, stream, way):
    memory, result = DeviceMemory(np.zeros(8, "B")), np.zeros(8, "B")
    cuda_runtime.delay(stream)
    cuda_runtime.memset_async(memory.address, 7, 8, stream)
    if way == "to_numpy":
        result = cuferry.to_numpy(framework(memory))
    elif way == "copy":
        cuferry.copy(framework(memory), result)
    else:
        cuferry.copy_async(framework(memory), result).wait()
    assert (result == 7).all()
    assert framework.exports == 0


def test_a_read_only_export_is_no_destination(framework):
    memory = DeviceMemory(pattern((4,)))
    tensor = framework(memory)
    tensor.described.managed.flags = 1
    with pytest.raises(ValueError, match="the destination is read-only"):
        cuferry.copy(pattern((4,), seed=1), tensor)
    assert_same(memory.read(), memory.initial)
    assert framework.exports == 0
