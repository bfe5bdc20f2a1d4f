"""Types narrower than a byte. A file packs them, and `ml_dtypes` gives each element a byte.

Elements are packed in row-major order, from the lowest bit of each byte upwards, as in DLPack.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack(elements: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Packs the low `bits` of each one-byte element. Together they must fill whole bytes."""
    group_elements, group_bytes = _group_size(bits)
    groups = elements.view(np.uint8).reshape(-1, group_elements)
    packed = np.zeros((len(groups), group_bytes), np.uint8)
    for i in range(group_elements):
        byte, shift = divmod(i * bits, 8)
        codes = groups[:, i] & ((1 << bits) - 1)
        packed[:, byte] |= codes << shift
        if shift + bits > 8:
            packed[:, byte + 1] |= codes >> (8 - shift)
    return packed.reshape(-1)


def unpack(packed: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Returns a flat array with one byte for each element."""
    group_elements, group_bytes = _group_size(bits)
    groups = packed.view(np.uint8).reshape(-1, group_bytes)
    elements = np.empty((len(groups), group_elements), np.uint8)
    for i in range(group_elements):
        byte, shift = divmod(i * bits, 8)
        codes = groups[:, byte] >> shift
        if shift + bits > 8:
            codes |= groups[:, byte + 1] << (8 - shift)
        elements[:, i] = codes & ((1 << bits) - 1)
    return elements.reshape(-1)


def _group_size(bits: int) -> tuple[int, int]:
    """The fewest elements that fill whole bytes, and the number of those bytes."""
    group_bits = math.lcm(bits, 8)
    return group_bits // bits, group_bits // 8
