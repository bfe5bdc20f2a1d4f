"""Loads floating-point entries as another dtype. PyTorch converts them, on their own device."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ._checkpoint import Checkpoint
from ._progress import Progress
from ._stored import Stored
from ._streams import Streams
from ._torch_files import stream_after_torch, torch_layout

# The narrower types are left alone, since their values mean nothing without their scales.
_CONVERTIBLE = {
    "torch.float16": "F16",
    "torch.bfloat16": "BF16",
    "torch.float32": "F32",
    "torch.float64": "F64",
}

# The most memory that unconverted entries take at once, unless one of them alone takes more.
_SCRATCH_BYTES = 512 << 20


def type_name_of(dtype: object) -> str | None:
    """What a file calls the `dtype` argument of a load. None stands for no conversion."""
    if dtype is None:
        return None
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(dtype, torch.dtype) or str(dtype) not in _CONVERTIBLE:
        raise TypeError(f"dtype must be one of {', '.join(_CONVERTIBLE)}, but is {dtype!r}")
    return _CONVERTIBLE[str(dtype)]


def is_converted(entry: Stored, type_name: str | None) -> bool:
    return type_name not in (None, entry.type_name) and entry.type_name in _CONVERTIBLE.values()


def read_converted(
    checkpoint: Checkpoint, tensors: Iterable[tuple[str, Any]], streams: Streams, progress: Progress
) -> None:
    """Fills PyTorch tensors from the entries of their names, and waits until that is done."""
    for group in _groups(checkpoint, tensors):
        _read_group(checkpoint, group, streams, progress)


def _groups(
    checkpoint: Checkpoint, tensors: Iterable[tuple[str, Any]]
) -> Iterator[list[tuple[str, Any]]]:
    """Splits the tensors into runs that are on one device and fit the scratch memory."""
    group: list[tuple[str, Any]] = []
    nbytes = 0
    for name, tensor in sorted(tensors, key=lambda item: checkpoint.entries[item[0]].place()):
        more = checkpoint.entries[name].nbytes
        if group and (nbytes + more > _SCRATCH_BYTES or tensor.device != group[0][1].device):
            yield group
            group, nbytes = [], 0
        group.append((name, tensor))
        nbytes += more
    if group:
        yield group


def _read_group(
    checkpoint: Checkpoint, group: list[tuple[str, Any]], streams: Streams, progress: Progress
) -> None:
    torch = sys.modules["torch"]
    device = group[0][1].device
    scratch = {}
    for name, _ in group:
        shape, dtype = torch_layout(checkpoint, name)
        scratch[name] = torch.empty(shape, dtype=dtype, device=device)
    placed = [(checkpoint.entries[name], each.data_ptr()) for name, each in scratch.items()]
    checkpoint.read(placed, stream_after_torch(device, streams), progress)
    # This mode also allows writing a tensor that was made in it.
    with torch.inference_mode():
        for name, tensor in group:
            tensor.copy_(scratch[name])
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
