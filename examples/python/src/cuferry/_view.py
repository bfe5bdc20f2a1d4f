"""Where a tensor's elements lie, whichever framework owns them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dtypes import DType


@dataclass(slots=True)
class View:
    name: str  # For errors.
    owner: object  # Keeps the memory alive.
    address: int  # Of the element whose indices are all zero.
    device: int | None  # None for host memory.
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.
    writable: bool

    @staticmethod
    def of(array: NDArray[Any], name: str = "a new array") -> "View":
        address, writable = array.ctypes.data, array.flags.writeable
        return View(name, array, address, None, array.dtype, array.shape, array.strides, writable)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def is_contiguous(self) -> bool:
        """Whether the elements are packed in row-major order."""
        packed = self.dtype.itemsize
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent > 1 and stride != packed:
                return False
            packed *= extent
        return True

    def has_no_gaps(self) -> bool:
        """Whether elements that don't overlap each other take up every byte within `bounds`."""
        low, high = self.bounds()
        return high - low == self.nbytes

    def layout(self) -> Hashable:
        """A key that is equal for views of the same elements in the same order."""
        strides = zip(self.shape, self.strides, strict=True)
        # An axis of one element may have any stride.
        used_strides = tuple([stride for extent, stride in strides if extent > 1])
        return self.address, self.dtype, self.shape, used_strides

    def bounds(self) -> tuple[int, int]:
        """The lowest address of a view that isn't empty, and the one after its highest."""
        low, high = self.address, self.address + self.dtype.itemsize
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high

    def raw(self) -> NDArray[np.void]:
        """The elements as opaque items. For device memory, only the geometry may be used."""
        interface = {
            "version": 3,
            "data": (self.address, False),
            "typestr": f"|V{self.dtype.itemsize}",
            "shape": self.shape,
            "strides": self.strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))


def empty(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Like `numpy.empty`, but a large array starts on a huge page."""
    nbytes = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _native.allocate(nbytes) if nbytes else None)
