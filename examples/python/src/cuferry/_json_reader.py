"""Reads JSON one value at a time, so that a caller can refuse a value before it is built.

`json.loads` builds the whole document first, which can take thirty times the memory of its text.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

# Skips white space, and captures the character after it, which is empty at the end of the text.
_NEXT_CHARACTER = re.compile(r"[ \t\n\r]*(.?)")


class JsonReader:
    """A position in a text. Each method raises `ValueError` if the text isn't JSON."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)

    def peek(self) -> str:
        """The first character of whatever comes next, or nothing at the end of the text."""
        found = _NEXT_CHARACTER.match(self._text, self._position)
        assert found is not None
        self._position = found.start(1)
        return found[1]

    def object_keys(self) -> Iterator[str]:
        """Yields an object's keys. The caller reads each key's value before taking the next key."""
        seen: set[str] = set()
        self._skip("{")
        while self.peek() != "}":
            if seen:
                self._skip(",")
            key = self.string()
            if key in seen:
                raise _repeated(key)
            seen.add(key)
            self._skip(":")
            yield key
        self._position += 1

    def string(self) -> str:
        if self.peek() != '"':
            raise self._error("Expecting a string")
        value, self._position = self._decoder.raw_decode(self._text, self._position)
        return str(value)

    def short_value(self, max_characters: int) -> Any:
        """Reads a value of any type, but never looks at more than `max_characters`."""
        self.peek()
        start = self._position
        value, length = self._decoder.raw_decode(self._text[start : start + max_characters])
        self._position += length
        return value

    def require_end(self) -> None:
        if self.peek():
            raise self._error("Extra data")

    def _skip(self, character: str) -> None:
        if self.peek() != character:
            raise self._error(f"Expecting {character!r}")
        self._position += 1

    def _error(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._text, self._position)


def _without_repeats(items: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in items:
        if key in fields:
            raise _repeated(key)
        fields[key] = value
    return fields


def _repeated(key: str) -> ValueError:
    return ValueError(f"an object names {key!r} twice")
