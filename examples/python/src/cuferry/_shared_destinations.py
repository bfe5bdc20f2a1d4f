"""Destinations of a load that share memory. The file must give each shared byte one value."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._checkpoint import Checkpoint
from ._checks import overlapping_pairs
from ._stored import Stored
from ._view import View

_COMPARED_AT_ONCE = 1 << 20  # Bytes.


def without_tied(checkpoint: Checkpoint, views: Mapping[str, View]) -> dict[str, View]:
    """Keeps one name for each tensor. Raises `ValueError` if its names' entries differ."""
    distinct: dict[str, View] = {}
    first_names: dict[object, str] = {}
    for name, view in views.items():
        first = first_names.setdefault(view.layout(), name)
        if first == name:
            distinct[name] = view
        elif not _have_same_bytes(checkpoint, checkpoint.entries[first], checkpoint.entries[name]):
            raise _conflict(checkpoint.path, views[first], view)
    return distinct


def not_covered(absent: Mapping[str, View], filled: Mapping[str, View]) -> list[str]:
    """The names in `absent` whose memory doesn't lie wholly in one of the `filled` views."""
    layouts = {view.layout() for view in filled.values()}
    uncovered = {name: view for name, view in absent.items() if view.layout() not in layouts}
    if not uncovered:
        return []
    gapless = [view for view in filled.values() if view.has_no_gaps()]
    containers = {view.name for view in gapless}
    covered = {
        inner.name
        for a, b in overlapping_pairs(uncovered.values(), gapless)
        for inner, outer in ((a, b), (b, a))
        if outer.name in containers and _lies_within(inner, outer)
    }
    return [name for name, view in uncovered.items() if view.name not in covered]


def overlapping_names(views: Mapping[str, View]) -> list[str]:
    """The names of the views that share a byte with another."""
    found = {view.name for pair in overlapping_pairs([], views.values()) for view in pair}
    return [name for name, view in views.items() if view.name in found]


def require_agreement(path: str, pairs: list[tuple[View, View]]) -> None:
    """Raises `ValueError` unless copying each pair in turn would leave every destination right.

    The sources are on the host. The copies are tried out there, so no destination is written.
    """
    group: list[tuple[View, View]] = []
    low = high = 0
    for src, dst in sorted(pairs, key=lambda pair: pair[1].bounds()):
        begin, end = dst.bounds()
        if begin >= high:
            _try_copies(path, group, low, high)
            group, low = [], begin
        group.append((src, dst))
        high = max(high, end)
    _try_copies(path, group, low, high)


def _try_copies(path: str, pairs: list[tuple[View, View]], low: int, high: int) -> None:
    """Does the copies in new host memory that stands for the addresses from `low` to `high`."""
    scratch = np.empty(high - low, np.uint8)
    shift = scratch.ctypes.data - low
    trials = [
        (_as_integers(src), _as_integers(replace(dst, owner=scratch, address=dst.address + shift)))
        for src, dst in pairs
    ]
    for values, place in trials:
        place[...] = values
    for i, (values, place) in enumerate(trials):
        if np.array_equal(place, values):
            continue
        # A later copy has changed this one's bytes. Repeating the copies shows which.
        place[...] = values
        for j, (later_values, later_place) in enumerate(trials[i + 1 :], i + 1):
            later_place[...] = later_values
            if not np.array_equal(place, values):
                raise _conflict(path, pairs[i][1], pairs[j][1])


def _as_integers(view: View) -> NDArray[Any]:
    """The elements in a form that compares bit for bit, also if they are NaNs."""
    return view.raw().view(f"u{view.dtype.itemsize}")


def _have_same_bytes(checkpoint: Checkpoint, a: Stored, b: Stored) -> bool:
    if a.type_name != b.type_name:
        return False
    if a.place() == b.place():
        return True
    for done in range(0, a.nbytes, _COMPARED_AT_ONCE):
        size = min(_COMPARED_AT_ONCE, a.nbytes - done)
        first, second = (
            os.pread(checkpoint.files[each.shard].fileno(), size, each.offset + done)
            for each in (a, b)
        )
        if first != second:
            return False
    return True


def _lies_within(inner: View, outer: View) -> bool:
    (inner_low, inner_high), (outer_low, outer_high) = inner.bounds(), outer.bounds()
    return outer_low <= inner_low and inner_high <= outer_high


def _conflict(path: str, a: View, b: View) -> ValueError:
    return ValueError(
        f"{a.name} and {b.name} overlap in memory, but {path!r} has different values for "
        "them; give each memory of its own, or leave one out"
    )
