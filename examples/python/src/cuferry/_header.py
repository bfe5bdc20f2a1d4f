"""The header of a safetensors file: its length in eight bytes, and then a JSON object."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from ._dtypes import FROM_SAFETENSORS
from ._json_reader import JsonReader
from ._stored import Stored, describe, stored_bytes
from ._ties import TIE_PREFIX, record_ties, restore_ties
from ._tree import STRUCTURE_KEYS
from ._view import View

_LENGTH_BYTES = 8
_METADATA = "__metadata__"

# These limits bound the time and the memory that reading a header takes.
_MAX_LENGTH = 100_000_000  # The format's own limit.
_MAX_METADATA_KEYS = 250_000
_MAX_DIMENSIONS = 64  # NumPy's limit.
_MAX_ELEMENTS = 2**60 - 1  # At eight bytes each, they still fit NumPy's signed 64-bit sizes.
# The characters of one tensor's dtype, shape and offsets. Within the other limits, `build_header`
# writes fewer than 300, and the rest is room for another writer's indentation.
_MAX_DESCRIPTION = 4096


def build_header(
    views: Mapping[str, View], metadata: Mapping[str, str]
) -> tuple[bytes, dict[str, int]]:
    """Returns the header, and the offset in the file of each tensor that is to be written."""
    if _METADATA in views:
        raise ValueError(f"the name {_METADATA!r} is reserved")
    views, metadata = record_ties(views, metadata)
    _require_metadata_in_limit(len(metadata))
    entries = {name: describe(view) for name, view in views.items()}
    fields: dict[str, dict[str, Any]] = {_METADATA: metadata} if metadata else {}
    for name, entry in entries.items():
        _require_shape_in_limits(name, entry.shape)
        fields[name] = {"dtype": entry.type_name, "shape": entry.shape}

    # The format allows no gaps, so only putting the widest types first keeps all of them aligned.
    end = 0
    for name in sorted(views, key=lambda name: -views[name].dtype.itemsize):
        begin, end = end, end + entries[name].nbytes
        fields[name]["data_offsets"] = (begin, end)

    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"the header takes {len(text)} bytes, and the limit is {_MAX_LENGTH}")
    header = len(text).to_bytes(_LENGTH_BYTES, "little") + text
    return header, {name: len(header) + fields[name]["data_offsets"][0] for name in views}


def read_header(file: BinaryIO, shard: int = 0) -> tuple[dict[str, Stored], dict[str, str]]:
    """Returns the entry of each name, and the metadata. Tied names have the same entry.

    Raises `ValueError` unless the header is sound and its tensors fill the file exactly.
    """
    try:
        return _parse(file, shard)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file.name!r} is not a valid safetensors file: {error}") from None


def given_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """The metadata without the keys in which a file records its ties and its structure."""
    return {
        key: text
        for key, text in metadata.items()
        if key not in STRUCTURE_KEYS and not key.startswith(TIE_PREFIX)
    }


def _parse(file: BinaryIO, shard: int) -> tuple[dict[str, Stored], dict[str, str]]:
    size = os.fstat(file.fileno()).st_size
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    start = _LENGTH_BYTES + length
    if start > size:
        raise ValueError(f"it has {size} bytes, but its header needs {start}")
    if length > _MAX_LENGTH:
        raise ValueError(f"its header takes {length} bytes, and the limit is {_MAX_LENGTH}")
    try:
        tensors, metadata = _parse_json(JsonReader(file.read(length).decode()), start, shard)
    except (UnicodeDecodeError, json.JSONDecodeError) as error:
        raise ValueError(f"its header is not JSON: {error}") from None

    end = start
    for offset, nbytes, name in sorted((t.offset, t.nbytes, name) for name, t in tensors.items()):
        if offset != end:
            raise ValueError(f"tensor {name!r} starts at byte {offset} instead of {end}")
        end += nbytes
    if end != size:
        raise ValueError(f"it has {size} bytes, but its tensors end at {end}")
    return restore_ties(tensors, metadata), metadata


def _parse_json(
    reader: JsonReader, start: int, shard: int
) -> tuple[dict[str, Stored], dict[str, str]]:
    if reader.peek() != "{":
        raise ValueError("its header is not a JSON object")
    tensors: dict[str, Stored] = {}
    metadata: dict[str, str] = {}
    for name in reader.object_keys():
        if name == _METADATA:
            metadata = _parse_metadata(reader)
        else:
            tensors[name] = _parse_tensor(reader, name, start, shard)
    reader.require_end()
    return tensors, metadata


def _parse_metadata(reader: JsonReader) -> dict[str, str]:
    metadata: dict[str, str] = {}
    # Some writers put null for no metadata.
    if reader.peek() == "n" and reader.short_value(len("null")) is None:
        return metadata
    if reader.peek() != "{":
        raise ValueError("its metadata is not a JSON object")
    for key in reader.object_keys():
        if reader.peek() != '"':
            raise ValueError(f"the value of {key!r} in its metadata is not a string")
        metadata[key] = reader.string()
        _require_metadata_in_limit(len(metadata))
    return metadata


def _parse_tensor(reader: JsonReader, name: str, start: int, shard: int) -> Stored:
    try:
        field = reader.short_value(_MAX_DESCRIPTION)
    except json.JSONDecodeError:
        raise ValueError(
            f"the description of tensor {name!r} is not JSON, "
            f"or is over the limit of {_MAX_DESCRIPTION} characters"
        ) from None
    match field:
        case {"dtype": str(type_name), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, begin, end)
        ):
            _require_shape_in_limits(name, shape)
            if end < begin:
                raise ValueError(f"tensor {name!r} ends before it starts")
            entry = Stored(type_name, tuple(shape), start + begin, end - begin, shard)
            # An unknown type's size can't be checked. Only a request for its tensor is refused.
            if type_name in FROM_SAFETENSORS:
                needed = stored_bytes(f"tensor {name!r}", entry.shape, FROM_SAFETENSORS[type_name])
                if needed != entry.nbytes:
                    raise ValueError(
                        f"tensor {name!r} needs {needed} bytes, but its offsets span {entry.nbytes}"
                    )
            return entry
    raise ValueError(f"tensor {name!r} lacks a proper dtype, shape or data_offsets")


def _require_shape_in_limits(name: str, shape: Sequence[int]) -> None:
    if len(shape) > _MAX_DIMENSIONS:
        raise ValueError(
            f"tensor {name!r} has {len(shape)} dimensions, and the limit is {_MAX_DIMENSIONS}"
        )
    # NumPy refuses even an empty array if its other extents multiply to too much.
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ValueError(
            f"tensor {name!r} has shape {tuple(shape)}, "
            f"whose extents other than zero multiply to more than the limit of {_MAX_ELEMENTS}"
        )


def _require_metadata_in_limit(keys: int) -> None:
    if keys > _MAX_METADATA_KEYS:
        raise ValueError(f"the metadata has more keys than the limit of {_MAX_METADATA_KEYS}")
