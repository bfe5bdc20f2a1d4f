"""Moves bytes between views that have passed the checks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._streams import Streams
from ._view import View, empty


def move(pairs: Iterable[tuple[View, View]], streams: Streams) -> None:
    """Copies each source to its destination. Contiguous pairs that go one way are one batch."""
    _native.move(pairs, streams)


def packed_like(view: View) -> View:
    """New contiguous host memory for the same elements."""
    return View.of(empty(view.shape, view.dtype))


def copy_on_host(src: View, src_indices: View | None, dst: View, dst_indices: View | None) -> None:
    """Does a pair for the native module, if no GPU takes part in it."""
    values = src.raw() if src_indices is None else src.raw()[_numbers(src_indices)]
    if dst_indices is None:
        np.copyto(dst.raw(), values)
    else:
        dst.raw()[_numbers(dst_indices)] = values


def _numbers(indices: View) -> NDArray[Any]:
    return indices.raw().view(indices.dtype)
