"""A tensor's entry in a file, and the dtypes and shapes in memory that go with it."""

import math
from typing import NamedTuple

import numpy as np

from ._checks import require_match
from ._dtypes import FLOAT4_PAIR, FROM_SAFETENSORS, NARROW_BITS, TO_SAFETENSORS, DType, bits_of
from ._view import View


class Stored(NamedTuple):
    """A tensor in a file."""

    type_name: str  # As the file spells it. It may be one that this module doesn't know.
    shape: tuple[int, ...]
    offset: int  # From the start of the file.
    nbytes: int
    shard: int = 0  # Which of a checkpoint's files has it.

    def place(self) -> tuple[int, int]:
        """A key that sorts entries as they lie in a checkpoint's files."""
        return self.shard, self.offset


def describe(view: View) -> Stored:
    """How a file holds a view, at offset zero. Raises if a file can't hold it."""
    dtype, shape = view.dtype, view.shape
    if dtype == FLOAT4_PAIR:
        if not shape:
            raise ValueError(f"{view.name} is a pair of float4 values with no axis to put them on")
        dtype, shape = FROM_SAFETENSORS["F4"], (*shape[:-1], 2 * shape[-1])
    if dtype not in TO_SAFETENSORS:
        raise TypeError(f"{view.name} has dtype {dtype}, which safetensors can't hold")
    return Stored(TO_SAFETENSORS[dtype], shape, 0, stored_bytes(view.name, shape, dtype))


def stored_bytes(name: str, shape: tuple[int, ...], dtype: DType) -> int:
    """The bytes that a tensor takes in a file, where it may not end in the middle of one."""
    nbytes, spare_bits = divmod(math.prod(shape) * bits_of(dtype), 8)
    if spare_bits:
        raise ValueError(f"{name} has shape {shape}, which in {dtype} fills no whole bytes")
    return nbytes


def dtype_of(name: str, entry: Stored) -> DType:
    """The dtype of the entry called `name`. Raises if this module doesn't know it."""
    if entry.type_name not in FROM_SAFETENSORS:
        raise TypeError(f"{name} has the unsupported dtype {entry.type_name!r}")
    return FROM_SAFETENSORS[entry.type_name]


def require_fit(name: str, entry: Stored, dst: View) -> None:
    """Raises unless `dst` can take the entry called `name`, as elements or as packed bytes."""
    dtype, shape = dtype_of(name, entry), entry.shape
    takes_packed_bytes = dst.dtype == np.uint8 or (dst.dtype, entry.type_name) == (
        FLOAT4_PAIR,
        "F4",
    )
    if dtype in NARROW_BITS and takes_packed_bytes:
        row_bytes = stored_bytes(f"a row of {name}", shape[-1:], dtype)
        name, dtype, shape = f"{name}, packed,", dst.dtype, (*shape[:-1], row_bytes)
    require_match(name, shape, dtype, dst)
