"""Moves bytes between views that have passed the checks."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from . import _native
from ._streams import Streams
from ._view import View, empty


def move(pairs: Iterable[tuple[View, View]], streams: Streams) -> None:
    """Copies each source to its destination. Contiguous pairs that go one way are one batch."""
    batches: defaultdict[tuple[int, bool, bool], list[tuple[int, int, int]]] = defaultdict(list)
    for src, dst in pairs:
        nbytes = src.nbytes
        if nbytes == 0:
            continue
        device = src.device if dst.device is None else dst.device
        if device is None:
            # NumPy releases the GIL too, and works without a GPU and in a forked child.
            np.copyto(dst.raw(), src.raw())
        elif src.is_contiguous() and dst.is_contiguous():
            way = (device, src.device is None, dst.device is None)
            batches[way].append((src.address, dst.address, nbytes))
        else:
            _move_strided(src, dst, device, streams)
    for (device, from_host, to_host), pieces in batches.items():
        _native.copy_batch(pieces, from_host, to_host, streams.on(device))


def packed_like(view: View) -> View:
    """New contiguous host memory for the same elements."""
    return View.of(empty(view.shape, view.dtype))


def _move_strided(src: View, dst: View, device: int, streams: Streams) -> None:
    # cuferry takes no negative stride. Flipping both sides clears a device side of them, and NumPy
    # undoes what is left, on the host.
    axes = (src if dst.device is None else dst).backward_axes()
    src, dst = src.flipped(axes), dst.flipped(axes)
    if src.backward_axes() or dst.backward_axes():
        between = packed_like(src)
        move([(src, between)], streams)
        move([(between, dst)], streams)
        return
    # An element's bytes are the last dimension. An axis of one element may have any stride.
    _native.copy(
        src.address,
        [*map(abs, src.strides), 1],
        dst.address,
        [*map(abs, dst.strides), 1],
        [*src.shape, src.dtype.itemsize],
        streams.on(device),
    )
