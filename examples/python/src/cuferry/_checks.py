"""The exact tests of shapes and overlap. `native/checks.cpp` spares most copies from them."""

from collections.abc import Iterable, Iterator

import numpy as np

from ._dtypes import DType
from ._view import View

# NumPy's exact test for shared memory can take exponential time on contrived strides.
_MAX_OVERLAP_WORK = 1_000_000


def require_match(name: str, shape: tuple[int, ...], dtype: DType, dst: View) -> None:
    """Raises unless `dst` has the shape and dtype of the source called `name`."""
    if shape != dst.shape:
        raise ValueError(f"{name} has shape {shape}, but {dst.name} has shape {dst.shape}")
    if dtype != dst.dtype:
        raise TypeError(f"{name} has dtype {dtype}, but {dst.name} has dtype {dst.dtype}")


def require_apart(sources: Iterable[View], destinations: Iterable[View]) -> None:
    """Raises if a destination shares a byte with any other view. They may interleave."""
    for a, b in overlapping_pairs(sources, destinations):
        raise ValueError(f"{a.name} and {b.name} overlap in memory")


def overlapping_pairs(
    sources: Iterable[View], destinations: Iterable[View]
) -> Iterator[tuple[View, View]]:
    """Yields each two views that share a byte, unless both are sources."""
    spans = [(*view.bounds(), False, view) for view in sources if view.nbytes]
    spans += [(*view.bounds(), True, view) for view in destinations if view.nbytes]
    spans.sort(key=lambda span: span[0])
    # The views that start earlier and may still reach this one, each with its end.
    read: list[tuple[int, View]] = []
    written: list[tuple[int, View]] = []
    for low, high, is_written, view in spans:
        for earlier in (read, written) if is_written else (written,):
            earlier[:] = [each for each in earlier if each[0] > low]
            for _, other in earlier:
                if _may_share_bytes(other, view):
                    yield other, view
        (written if is_written else read).append((high, view))


def _may_share_bytes(a: View, b: View) -> bool:
    return bool(np.may_share_memory(a.raw(), b.raw(), max_work=_MAX_OVERLAP_WORK))
