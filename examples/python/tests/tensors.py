"""Test data, and device tensors that need no framework."""

import ctypes
import math
import weakref
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import cuda_runtime
import ml_dtypes
import numpy as np

# DLDataTypeCode, taken from dlpack.h rather than from the module.
_CODE_OF_KIND = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_CODE_OF_NAME = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e3m4": 7}

BF16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = [
    *map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]),
    BF16,
    np.dtype(ml_dtypes.float8_e4m3fn),
    np.dtype(ml_dtypes.float8_e5m2),
]


def pattern(shape, dtype=np.float32, seed=0):
    """Random bits, so that floats include NaNs with payloads."""
    dtype = np.dtype(dtype)
    nbytes = math.prod(shape) * dtype.itemsize
    bits = np.random.default_rng(seed).integers(2 if dtype == bool else 256, size=nbytes, dtype="B")
    return np.ndarray(shape, dtype, bits)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    # pytest would take minutes to describe how two long byte strings differ.
    equal = actual.tobytes() == expected.tobytes()
    assert equal


class _ManagedTensor(ctypes.Structure):
    """DLManagedTensorVersioned, with its nested structs written out."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class DeviceTensor:
    """A DLPack producer for a view of `DeviceMemory`."""

    def __init__(self, memory, layout):
        dtype = layout.dtype
        dimensions = c_int64 * layout.ndim
        strides = dimensions(*(stride // dtype.itemsize for stride in layout.strides))
        self.memory = memory
        self.managed = _ManagedTensor(
            major=1,
            data=memory.address,
            device_type=2,
            device_id=memory.device,
            ndim=layout.ndim,
            code=_CODE_OF_NAME.get(dtype.name) or _CODE_OF_KIND[dtype.kind],
            bits=8 * dtype.itemsize,
            lanes=1,
            shape=dimensions(*layout.shape),
            strides=None if layout.flags.c_contiguous else strides,
            byte_offset=layout.ctypes.data - memory.initial.ctypes.data,
        )

    def __dlpack_device__(self):
        return self.managed.device_type, self.managed.device_id

    def __dlpack__(self, *, stream=None, max_version=None):
        self.memory.order_before(stream)
        return new_capsule(ctypes.addressof(self.managed), b"dltensor_versioned", None)


class CudaArray:
    """A view of `DeviceMemory` that has only `__cuda_array_interface__`, as Numba's arrays do."""

    def __init__(self, memory, layout, stream):
        self.memory = memory
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (memory.address + layout.ctypes.data - memory.initial.ctypes.data, False),
            "shape": layout.shape,
            "typestr": layout.dtype.str,
            "strides": None if layout.flags.c_contiguous else layout.strides,
            "stream": stream,
        }


class DeviceMemory:
    """An allocation that starts out as a copy of `values`."""

    def __init__(self, values, device=0):
        self.initial = values.copy()
        self.device = device
        self.address = cuda_runtime.allocate(values.nbytes, device)
        self._pending_byte = None
        weakref.finalize(self, cuda_runtime.free, self.address).atexit = False
        cuda_runtime.memcpy(self.address, self.initial.ctypes.data, values.nbytes)

    def tensor(self, view=lambda whole: whole):
        """The part that `view` would pick from a NumPy array."""
        return DeviceTensor(self, view(self.initial))

    def array(self, stream=None, view=lambda whole: whole):
        """The same, for a framework whose current stream is `stream`."""
        return CudaArray(self, view(self.initial), stream)

    def read(self):
        values = np.empty_like(self.initial)
        cuda_runtime.memcpy(values.ctypes.data, self.address, values.nbytes)
        return values

    def fill_late(self, byte):
        """Acts as a framework whose current stream will take a while yet to fill this memory."""
        self._pending_byte = byte

    def order_before(self, stream):
        if self._pending_byte is not None:
            cuda_runtime.delay(stream)
            cuda_runtime.memset_async(self.address, self._pending_byte, self.initial.nbytes, stream)
            self._pending_byte = None


class HostMemory:
    """The same for ordinary memory, whose tensors are NumPy's."""

    def __init__(self, values):
        self.initial = values.copy()
        self._values = values.copy()

    def tensor(self, view=lambda whole: whole):
        return view(self._values)

    def read(self):
        return self._values.copy()
