"""The paths that the file calls take."""

import contextlib
import os
from collections.abc import Iterator

FilePath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def checked_path(path: FilePath) -> str:
    text = os.fsdecode(path)
    if "\0" in text:
        raise ValueError(f"the path {text!r} has a null byte")
    return text


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Gives the native module's `OSError` the `filename` that Python's own would have."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno is not None:
            error.filename = path
        raise
