"""What a load reads from: one safetensors file, or all the shards of an index."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from . import _native
from ._header import read_header
from ._index import STANDARD_NAMES, is_index, model_in, read_index
from ._paths import naming
from ._pending_saves import wait_for_saves
from ._progress import Progress
from ._stored import Stored


class Checkpoint:
    """Open files whose headers have passed the checks.

    One descriptor serves a file's header and its data, in case the file is replaced meanwhile.
    """

    def __init__(self, path: str, closing: contextlib.ExitStack) -> None:
        self.entries: dict[str, Stored] = {}
        self.metadata: dict[str, str] = {}  # For shards, what all of them agree on.
        self.files: list[BinaryIO] = []  # `Stored.shard` is a position in this list.
        self._closing = closing
        if os.path.isdir(path):
            wait_for_saves(os.path.join(path, STANDARD_NAMES[0]))
            path = model_in(path)
        self.path = path
        wait_for_saves(path)
        file = self._open(path)
        self.is_sharded = is_index(file)
        if self.is_sharded:
            self._add_shards(read_index(file))
        else:
            self.entries, self.metadata = read_header(file)
            self.files.append(file)

    def describe(self, name: str) -> str:
        """What errors call an entry."""
        return f"{name!r} in {self.files[self.entries[name].shard].name!r}"

    def read(self, placed: Iterable[tuple[Stored, int]], stream: int, progress: Progress) -> None:
        """Reads each entry to its address."""
        by_shard: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for entry, address in placed:
            if entry.nbytes:
                by_shard[entry.shard].append((address, entry.offset, entry.nbytes))
        for shard, entries in by_shard.items():
            file = self.files[shard]
            with naming(file.name):
                _native.read_file(file.fileno(), entries, stream, progress.next_part())

    def _open(self, path: str) -> BinaryIO:
        return self._closing.enter_context(open(path, "rb"))

    def _add_shards(self, shard_names: dict[str, str]) -> None:
        shards: dict[str, dict[str, Stored]] = {}
        for name, shard in shard_names.items():
            if shard not in shards:
                shards[shard] = self._add_shard(shard)
            if name not in shards[shard]:
                raise ValueError(f"{self.path!r} puts {name!r} in {shard!r}, which lacks it")
            self.entries[name] = shards[shard][name]

    def _add_shard(self, name: str) -> dict[str, Stored]:
        path = os.path.join(os.path.dirname(self.path), name)
        wait_for_saves(path)
        # Opening a pipe would wait for a writer.
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"the shard {path!r} of {self.path!r} is not a regular file")
        try:
            file = self._open(path)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                error.errno, f"A shard of {self.path!r} is missing", path
            ) from None
        entries, metadata = read_header(file, len(self.files))
        if self.files:
            metadata = {
                key: text for key, text in self.metadata.items() if metadata.get(key) == text
            }
        self.metadata = metadata
        self.files.append(file)
        return entries


@contextlib.contextmanager
def open_checkpoint(path: str) -> Iterator[Checkpoint]:
    """Opens a file, an index of shards or the folder of either."""
    with contextlib.ExitStack() as closing:
        yield Checkpoint(path, closing)
