"""Tied weights, which are one tensor under several names. A file stores such a tensor once.

The format has no way to give one entry two names, so each further name is a key of the metadata:

    "cuferry.tied:lm_head.weight": "148:embedding.weight"

The value is the name's position among all the file's names, and the name that has the entry.
"""

import itertools
import re
from collections.abc import Mapping

from ._stored import Stored
from ._view import View

TIE_PREFIX = "cuferry.tied:"
_VALUE = re.compile(r"([0-9]{1,9}):(.*)", re.DOTALL)


def record_ties(
    views: Mapping[str, View], metadata: Mapping[str, str]
) -> tuple[dict[str, View], dict[str, str]]:
    """Returns the views that need an entry, and the metadata with keys for the other names."""
    recorded = dict(metadata)
    distinct: dict[str, View] = {}
    first_names: dict[object, str] = {}
    for position, (name, view) in enumerate(views.items()):
        # Immutable objects, such as bytes and JAX's arrays, share memory without being tied.
        can_be_tied = view.writable and view.nbytes > 0
        first = first_names.setdefault(view.layout(), name) if can_be_tied else name
        if first == name:
            distinct[name] = view
        else:
            recorded[TIE_PREFIX + name] = f"{position}:{first}"
    return distinct, recorded


def restore_ties(entries: dict[str, Stored], metadata: Mapping[str, str]) -> dict[str, Stored]:
    """Returns the entries under all of their names, in the order in which they were saved."""
    ties: list[tuple[int, str, Stored]] = []
    for key, value in metadata.items():
        if not key.startswith(TIE_PREFIX):
            continue
        parts = _VALUE.fullmatch(value)
        if parts is None:
            raise ValueError(f"the value of {key!r} in its metadata is not a position and a name")
        name = key.removeprefix(TIE_PREFIX)
        # Another program may have added or removed tensors, and kept the metadata.
        if name not in entries and parts[2] in entries:
            ties.append((int(parts[1]), name, entries[parts[2]]))
    if not ties:
        return entries

    restored: dict[str, Stored] = {}
    remaining = iter(entries.items())
    for position, name, entry in sorted(ties):
        restored.update(itertools.islice(remaining, max(0, position - len(restored))))
        restored[name] = entry
    restored.update(remaining)
    return restored
