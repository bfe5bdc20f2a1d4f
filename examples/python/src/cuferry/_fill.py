"""Loads a checkpoint into tensors that exist already."""

from collections.abc import Iterable, Mapping

import numpy as np

from . import _native
from ._call import Call
from ._checkpoint import Checkpoint
from ._conversion import is_converted, read_converted, type_name_of
from ._dtypes import FROM_SAFETENSORS, NARROW_BITS
from ._move import move, packed_like
from ._narrow import unpack
from ._progress import Progress, Report
from ._shared_destinations import not_covered, overlapping_names, require_agreement, without_tied
from ._stored import Stored, require_fit
from ._torch import is_torch_tensor
from ._view import View, empty


def fill(
    checkpoint: Checkpoint,
    tensors: Mapping[str, object],
    *,
    strict: bool = True,
    dtype: object = None,
    report: Report | None = None,
) -> list[str]:
    """Fills tensors from the entries of their names, and returns the names that stay unfilled."""
    type_name = type_name_of(dtype)
    with Call() as call:
        views, missing = _borrow(call, checkpoint, tensors)
        if missing and strict:
            names = ", ".join(map(repr, missing))
            raise KeyError(f"{checkpoint.path!r} has no tensor named {names}")
        converted = {
            name
            for name, view in views.items()
            if _check_fit(checkpoint, name, tensors[name], view, type_name)
        }
        views = without_tied(checkpoint, views)
        progress = Progress(report, sum(checkpoint.entries[name].nbytes for name in views))
        stream = call.streams.on(device_for(views.values()))

        # Views that partly overlap are read to the host first, to see whether their entries agree.
        overlapping = {name: views.pop(name) for name in overlapping_names(views)}
        for name in converted & overlapping.keys():
            raise ValueError(f"destination {name!r} overlaps another, so it can't be converted")
        staged = {name: packed_like(view) for name, view in overlapping.items()}
        _read(call, checkpoint, staged, stream, progress)
        pairs = list(zip(staged.values(), overlapping.values(), strict=True))
        require_agreement(checkpoint.path, pairs)

        call.wait()
        as_stored = {name: view for name, view in views.items() if name not in converted}
        _read(call, checkpoint, as_stored, stream, progress)
        to_convert = [(name, tensors[name]) for name in views if name in converted]
        read_converted(checkpoint, to_convert, call.streams, progress)
        # The destinations of one batch may not overlap.
        for pair in pairs:
            move([pair], call.streams)
    return missing


def device_for(views: Iterable[View]) -> int:
    """The GPU whose engine moves these views to or from a file."""
    device = next((view.device for view in views if view.device is not None), None)
    return _native.current_device() if device is None else device


def _borrow(
    call: Call, checkpoint: Checkpoint, tensors: Mapping[str, object]
) -> tuple[dict[str, View], list[str]]:
    """Returns the views that have an entry, and the names whose memory none of those fills."""
    present: dict[str, View] = {}
    absent: dict[str, View] = {}
    for name, tensor in tensors.items():
        if name in checkpoint.entries:
            present[name] = call.destination(tensor, f"destination {name!r}")
        else:
            absent[name] = call.source(tensor, f"destination {name!r}")
    return present, not_covered(absent, present) if absent else []


def _check_fit(
    checkpoint: Checkpoint, name: str, tensor: object, view: View, type_name: str | None
) -> bool:
    """Raises unless a tensor can take its entry. Returns whether the entry must be converted."""
    entry, description = checkpoint.entries[name], checkpoint.describe(name)
    # A model may keep some tensors, such as its norms, in the wider dtype that the file has.
    if (
        type_name is None
        or not is_converted(entry, type_name)
        or view.dtype == FROM_SAFETENSORS[entry.type_name]
    ):
        require_fit(description, entry, view)
        return False
    require_fit(f"{description}, converted,", entry._replace(type_name=type_name), view)
    if not is_torch_tensor(tensor):
        raise TypeError(f"{view.name} is not a PyTorch tensor, so {description} can't be converted")
    return True


def _read(
    call: Call, checkpoint: Checkpoint, views: Mapping[str, View], stream: int, progress: Progress
) -> None:
    """Fills views that are apart from each other with the entries of their names."""
    entries = checkpoint.entries
    targets = {name: _read_target(view, entries[name]) for name, view in views.items()}
    checkpoint.read(
        [(entries[name], target.address) for name, target in targets.items()], stream, progress
    )
    for target, view in zip(targets.values(), views.values(), strict=True):
        if view.dtype in NARROW_BITS:
            elements = unpack(target.raw(), NARROW_BITS[view.dtype]).reshape(view.shape)
            move([(View.of(elements), view)], call.streams)
        elif target is not view:
            move([(target, view)], call.streams)


def _read_target(view: View, entry: Stored) -> View:
    """The view itself if its bytes are laid out as in a file, or else host memory that is."""
    if view.dtype in NARROW_BITS:
        return View.of(empty((entry.nbytes,), np.dtype(np.uint8)))
    return view if view.is_contiguous() else packed_like(view)
