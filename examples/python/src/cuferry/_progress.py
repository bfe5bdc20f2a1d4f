"""Tells the user how far a load or a save has got."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

# It is given the bytes that are done, and their total.
Report = Callable[[int, int], object]


class Progress:
    """Adds up the reports of native calls that run one after another."""

    def __init__(self, report: Report | None, total: int) -> None:
        self._report = report
        self._total = total
        self._done = 0

    def advance(self, nbytes: int) -> None:
        self._done += nbytes
        if self._report is not None:
            self._report(self._done, self._total)

    def next_part(self) -> Report | None:
        """The callback for one native call, which counts its own bytes from zero."""
        if self._report is None:
            return None
        start = self._done
        return lambda done, _: self.advance(start + done - self._done)


class _Bar:
    """One line on standard error. It is redrawn on a terminal, and otherwise written at the end."""

    _WIDTH = 30

    def __init__(self, label: str) -> None:
        self._label = label
        self._start = time.monotonic()
        self._line = ""
        self._redraws = sys.stderr.isatty()

    def __call__(self, done: int, total: int) -> None:
        share = done / total if total else 1.0
        bar = ("#" * int(share * self._WIDTH)).ljust(self._WIDTH)
        seconds = time.monotonic() - self._start
        self._line = (
            f"{self._label} {share:4.0%} |{bar}| "
            f"{done / 1e9:.2f} of {total / 1e9:.2f} GB in {seconds:.1f} s"
        )
        if self._redraws:
            print("\r" + self._line, end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._line:
            print("" if self._redraws else self._line, file=sys.stderr, flush=True)


@contextlib.contextmanager
def reporting(progress: bool | Report | None, path: str) -> Iterator[Report | None]:
    """Turns a public call's `progress` argument into a callback, or into None if it wants none."""
    if progress is True:
        with contextlib.closing(_Bar(os.path.basename(os.path.normpath(path)))) as bar:
            yield bar
    elif progress is None or progress is False:
        yield None
    elif callable(progress):
        yield progress
    else:
        raise TypeError(f"progress must be a bool or a function, but is {progress!r}")
