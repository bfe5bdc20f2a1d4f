"""The public calls that read safetensors files."""

from collections.abc import Mapping
from typing import Any, Literal, overload

from ._checkpoint import Checkpoint, open_checkpoint
from ._fill import fill
from ._header import given_metadata
from ._new_tensors import build_tree, load_new
from ._paths import FilePath, checked_path
from ._progress import Report, reporting
from ._stored import dtype_of
from ._torch_files import torch_device
from ._tree import Structure, destinations_by_name
from ._view import empty

_Destinations = Mapping[Any, object] | list[Any] | tuple[object, ...]


@overload
def load(
    path: FilePath,
    *,
    device: object = None,
    dtype: object = None,
    progress: bool | Report | None = False,
) -> Any: ...
@overload
def load(
    path: FilePath,
    tensors: _Destinations,
    *,
    strict: Literal[True] = True,
    dtype: object = None,
    progress: bool | Report | None = False,
) -> None: ...
@overload
def load(
    path: FilePath,
    tensors: _Destinations,
    *,
    strict: Literal[False],
    dtype: object = None,
    progress: bool | Report | None = False,
) -> list[str]: ...
def load(
    path: FilePath,
    tensors: _Destinations | None = None,
    *,
    device: object = None,
    strict: bool = True,
    dtype: object = None,
    progress: bool | Report | None = False,
) -> Any:
    """Reads a safetensors file, an index of shards, or the folder of either.

    Without `tensors` it returns the tree that was saved, with new PyTorch tensors on `device`, or
    with NumPy arrays if no device is given.

    With `tensors` it fills those by name. The file may hold more, and may lack a name whose memory
    another name fills. If it lacks any other, that is a `KeyError`; with `strict=False` the call
    fills the rest and returns a list of those names.

    `dtype` converts floating-point entries for PyTorch tensors. `progress` is True for a bar, or a
    function of the bytes that are done and their total.

    Raises `ValueError` if a file is malformed, or has different values for tensors that share
    memory, and otherwise as `copy` does. Nothing is written then.
    """
    path = checked_path(path)
    if tensors is not None and device is not None:
        raise ValueError("pass either the tensors to fill or the device for new ones, not both")
    if tensors is None and device is None and dtype is not None:
        raise ValueError("dtype converts only for PyTorch, so pass a device or the tensors to fill")
    target = None if device is None else torch_device(device)
    with reporting(progress, path) as report, open_checkpoint(path) as checkpoint:
        structure = _structure_of(checkpoint)
        if tensors is not None:
            named = destinations_by_name(tensors, structure)
            missing = fill(checkpoint, named, strict=strict, dtype=dtype, report=report)
            return None if strict else missing
        if structure is not None:
            structure.require_valid()
        if target is None:
            arrays = _load_arrays(checkpoint, report)
            return arrays if structure is None else structure.build(lambda name, _: arrays[name])
        loaded = load_new(checkpoint, target, dtype, report)
        return loaded if structure is None else build_tree(checkpoint, structure, loaded)


def metadata(path: FilePath) -> dict[str, str]:
    """Returns a file's metadata, without the keys that record its ties and its structure.

    For an index of shards or their folder, it returns what all the shards agree on. It reads no
    tensor, and needs no GPU.
    """
    with open_checkpoint(checked_path(path)) as checkpoint:
        return given_metadata(checkpoint.metadata)


def _structure_of(checkpoint: Checkpoint) -> Structure | None:
    # A shard's structure would describe only that shard.
    if checkpoint.is_sharded:
        return None
    return Structure.of(checkpoint.path, checkpoint.metadata, checkpoint.entries)


def _load_arrays(checkpoint: Checkpoint, report: Report | None) -> dict[str, Any]:
    arrays = {
        name: empty(entry.shape, dtype_of(checkpoint.describe(name), entry))
        for name, entry in checkpoint.entries.items()
    }
    fill(checkpoint, arrays, report=report)
    return arrays
