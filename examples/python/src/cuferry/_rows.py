"""Copies by index."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """What `rows` gives. It only refers to the table and to the indices."""

    table: object
    indices: object


def rows(table: object, indices: object) -> Rows:
    """The rows of `table`, along its first axis, that `indices` picks, for either side of a copy.

    The indices are a list, tuple or range, or a tensor of 32- or 64-bit integers on the host or a
    GPU. None may be negative. Each row must be contiguous, though rows may be padded.
    """
    if isinstance(indices, list | tuple | range):
        indices = np.array(indices) if indices else np.empty(0, np.int64)
    return Rows(table, indices)
