"""Models as the Hub has them: a folder, and an index that names each tensor's shard."""

import errno
import json
import os
import re
from typing import BinaryIO

from ._json_reader import JsonReader

# transformers looks for these, in this order.
STANDARD_NAMES = ("model.safetensors", "model.safetensors.index.json")

_SHARD_NAME = re.compile(r".*-\d+-of-\d+\.safetensors")

# These limits bound the time and the memory that reading an index takes.
_MAX_BYTES = 100_000_000
_MAX_TENSORS = 1_000_000
_MAX_FIELDS = 64
_MAX_FIELD_CHARACTERS = 1_000_000  # Of each field other than the weight map.


def model_in(folder: str) -> str:
    """The path of the folder's index, or of its one safetensors file."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    files = [name for name in names if name.endswith(".safetensors")]
    candidates = (
        [name for name in STANDARD_NAMES if name in names][:1]
        or [name for name in names if name.endswith(".safetensors.index.json")]
        or files
    )
    if not candidates:
        raise IsADirectoryError(errno.EISDIR, "The folder has no safetensors file or index", folder)
    if _SHARD_NAME.fullmatch(candidates[0]):
        raise FileNotFoundError(errno.ENOENT, "The folder has shards, but no index of them", folder)
    if len(candidates) > 1:
        raise ValueError(
            f"the folder {folder!r} has both {candidates[0]!r} and {candidates[1]!r}; "
            "pass the path of the one to load"
        )
    return os.path.join(folder, candidates[0])


def is_index(file: BinaryIO) -> bool:
    """Whether a file is to be read as an index. A safetensors file may have any name."""
    # The upper half of a header's length is four zero bytes, which no JSON text has in a row.
    return file.name.lower().endswith(".json") and os.pread(file.fileno(), 4, 4) != bytes(4)


def read_index(file: BinaryIO) -> dict[str, str]:
    """Returns the name of each tensor's shard, which lies in the index's folder or below it."""
    try:
        if (size := os.fstat(file.fileno()).st_size) > _MAX_BYTES:
            raise ValueError(f"it has {size} bytes, and the limit is {_MAX_BYTES}")
        data = file.read(size)
        shards = _parse(JsonReader(data.decode(json.detect_encoding(data))))
        for shard in dict.fromkeys(shards.values()):
            # Only the name is checked, because in the Hub's cache each shard is a symbolic link to
            # a file outside the folder.
            if os.path.isabs(shard) or ".." in re.split(r"[/\\]", shard):
                raise ValueError(f"it names the file {shard!r}, which is outside its folder")
            if not shard or "\0" in shard:
                raise ValueError(f"{shard!r} is not the name of a file")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file.name!r} is not a valid index of shards: {error}") from None
    return shards


def _parse(reader: JsonReader) -> dict[str, str]:
    if reader.peek() != "{":
        raise ValueError("it is not a JSON object")
    shards = None
    for count, field in enumerate(reader.object_keys(), 1):
        if count > _MAX_FIELDS:
            raise ValueError(f"it has more fields than the limit of {_MAX_FIELDS}")
        if field == "weight_map":
            shards = _parse_weight_map(reader)
            continue
        try:
            reader.short_value(_MAX_FIELD_CHARACTERS)
        except json.JSONDecodeError:
            raise ValueError(
                f"its field {field!r} is not JSON, "
                f"or is over the limit of {_MAX_FIELD_CHARACTERS} characters"
            ) from None
    reader.require_end()
    if shards is None:
        raise ValueError("it has no weight_map")
    return shards


def _parse_weight_map(reader: JsonReader) -> dict[str, str]:
    if reader.peek() != "{":
        raise ValueError("its weight_map is not a JSON object")
    shards: dict[str, str] = {}
    for name in reader.object_keys():
        if reader.peek() != '"':
            raise ValueError(f"the shard of tensor {name!r} is not a string")
        shards[name] = reader.string()
        if len(shards) > _MAX_TENSORS:
            raise ValueError(f"it has more tensors than the limit of {_MAX_TENSORS}")
    return shards
