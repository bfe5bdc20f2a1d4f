"""Calls libcuferry.so from another language: here Python's ctypes, on a CuPy array.

Usage: python 11_ctypes.py [path of libcuferry.so]
"""

import ctypes
import sys

import cupy
import numpy

library = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libcuferry.so.0.1")
library.cuferry_last_error.restype = ctypes.c_char_p
library.cuferry_memcpy.argtypes = [
    ctypes.c_void_p,
    ctypes.c_void_p,
    ctypes.c_size_t,
    ctypes.c_void_p,
]


def memcpy(dst: int, src: int, size: int) -> None:
    if library.cuferry_memcpy(dst, src, size, cupy.cuda.get_current_stream().ptr) != 0:
        raise RuntimeError(library.cuferry_last_error().decode())


host = numpy.arange(25_000_000, dtype=numpy.int32)
back = numpy.empty_like(host)
device = cupy.empty(host.shape, host.dtype)
memcpy(device.data.ptr, host.ctypes.data, host.nbytes)
device += 1
memcpy(back.ctypes.data, device.data.ptr, back.nbytes)
if not numpy.array_equal(back, host + 1):
    sys.exit("The array came back wrong.")
print("The array came back whole.")
