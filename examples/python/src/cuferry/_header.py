"""The header of a safetensors file: its length in eight bytes, and then a JSON object."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from ._dtypes import FROM_SAFETENSORS, TO_SAFETENSORS, DType
from ._view import View

_LENGTH_BYTES = 8
_MAX_LENGTH = 100_000_000  # The format's own limit.
_METADATA = "__metadata__"


class Stored(NamedTuple):
    """A tensor in a file."""

    dtype: DType
    shape: tuple[int, ...]
    offset: int  # From the start of the file.
    nbytes: int


def build_header(
    views: Mapping[str, View], metadata: Mapping[str, str] | None
) -> tuple[bytes, dict[str, int]]:
    """Returns the header, and each tensor's offset in the file."""
    fields: dict[str, dict[str, Any]] = {}
    if metadata:
        if not all(isinstance(text, str) for item in metadata.items() for text in item):
            raise TypeError("the metadata must map strings to strings")
        fields[_METADATA] = dict(metadata)
    for name, view in views.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of {view.name} is not a string")
        if name == _METADATA:
            raise ValueError(f"the name {name!r} is reserved")
        if view.dtype not in TO_SAFETENSORS:
            raise TypeError(f"{view.name} has dtype {view.dtype}, which safetensors can't hold")
        fields[name] = {"dtype": TO_SAFETENSORS[view.dtype], "shape": view.shape}

    # The format allows no gaps, so only putting the widest types first keeps all of them aligned.
    end = 0
    for name in sorted(views, key=lambda name: -views[name].dtype.itemsize):
        begin, end = end, end + views[name].nbytes
        fields[name]["data_offsets"] = (begin, end)

    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"the header takes {len(text)} bytes, and the limit is {_MAX_LENGTH}")
    header = len(text).to_bytes(_LENGTH_BYTES, "little") + text
    return header, {name: len(header) + fields[name]["data_offsets"][0] for name in views}


def read_header(file: BinaryIO) -> dict[str, Stored]:
    """Raises `ValueError` unless the header is sound and its tensors fill the file exactly."""
    try:
        return _parse(file)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file.name!r} is not a valid safetensors file: {error}") from None


def _parse(file: BinaryIO) -> dict[str, Stored]:
    size = os.fstat(file.fileno()).st_size
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    start = _LENGTH_BYTES + length
    if start > size:
        raise ValueError(f"it has {size} bytes, but its header needs {start}")
    if length > _MAX_LENGTH:
        raise ValueError(f"its header takes {length} bytes, and the limit is {_MAX_LENGTH}")
    try:
        fields = json.loads(file.read(length).decode(), object_pairs_hook=_without_repeats)
    except (UnicodeDecodeError, json.JSONDecodeError) as error:
        raise ValueError(f"its header is not JSON: {error}") from None
    match fields:
        case dict():
            fields.pop(_METADATA, None)
        case _:
            raise ValueError("its header is not a JSON object")
    tensors = {name: _parse_tensor(name, field, start) for name, field in fields.items()}

    end = start
    for offset, nbytes, name in sorted((t.offset, t.nbytes, name) for name, t in tensors.items()):
        if offset != end:
            raise ValueError(f"tensor {name!r} starts at byte {offset} instead of {end}")
        end += nbytes
    if end != size:
        raise ValueError(f"it has {size} bytes, but its tensors end at {end}")
    return tensors


def _parse_tensor(name: str, field: object, start: int) -> Stored:
    match field:
        case {"dtype": str(type_name), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, begin, end)
        ):
            dtype = FROM_SAFETENSORS.get(type_name)
            if dtype is None:
                raise ValueError(f"tensor {name!r} has the unsupported dtype {type_name!r}")
            nbytes = math.prod(shape) * dtype.itemsize
            if end - begin != nbytes:
                raise ValueError(
                    f"tensor {name!r} needs {nbytes} bytes, but its offsets span {end - begin}"
                )
            return Stored(dtype, tuple(shape), start + begin, nbytes)
    raise ValueError(f"tensor {name!r} lacks a proper dtype, shape or data_offsets")


def _without_repeats(items: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in items:
        if key in fields:
            raise ValueError(f"its header names {key!r} twice")
        fields[key] = value
    return fields
