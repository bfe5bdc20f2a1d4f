"""The CUDA runtime by ctypes: the CPU model if the module has that, or else the real one."""

import contextlib
import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p

from cuferry import _native

_MEMCPY_DEFAULT = 4

_module = ctypes.CDLL(_native.__file__)
IS_MODEL = hasattr(_module, "cudaMalloc")


def _find_library():
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    for name in ("libcudart.so", f"{toolkit}/lib64/libcudart.so", "libcudart.so.13"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    return None


_library = _module if IS_MODEL else _find_library()


def _call(name, *arguments):
    status = getattr(_library, name)(*arguments)
    assert status == 0, f"{name} failed with error {status}"


def device_count():
    count = c_int(0)
    if _library is None or _library.cudaGetDeviceCount(byref(count)) != 0:
        return 0
    return count.value


def allocate(nbytes, device):
    pointer = c_void_p()
    _call("cudaSetDevice", device)
    _call("cudaMalloc", byref(pointer), c_size_t(max(nbytes, 1)))
    _call("cudaSetDevice", 0)
    return pointer.value


def free(address):
    _call("cudaFree", c_void_p(address))


def memcpy(dst, src, nbytes):
    if nbytes:
        _call("cudaMemcpy", c_void_p(dst), c_void_p(src), c_size_t(nbytes), _MEMCPY_DEFAULT)
        # An upload may return before it has arrived.
        _call("cudaStreamSynchronize", None)


def memset_async(address, byte, nbytes, stream):
    _call("cudaMemsetAsync", c_void_p(address), byte, c_size_t(nbytes), c_void_p(stream))


def delay(stream, seconds=0.2):
    """Keeps a stream busy. The callback is libc's, so that it needs no GIL."""
    microseconds = c_void_p(int(seconds * 1e6))
    _call("cudaLaunchHostFunc", c_void_p(stream), ctypes.CDLL(None).usleep, microseconds)


def synchronize(stream):
    _call("cudaStreamSynchronize", c_void_p(stream))
