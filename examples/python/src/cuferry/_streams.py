"""The streams that calls run on."""

import contextlib
from collections import defaultdict

from . import _native

# By device. They are never destroyed, so nothing calls CUDA at exit or in a forked child.
_idle: defaultdict[int, list[int]] = defaultdict(list)


class Streams:
    """One call's non-blocking streams. No other call has them, so none waits for this one."""

    def __init__(self) -> None:
        self._held: dict[int, int] = {}

    def __del__(self) -> None:
        # An asynchronous call holds this object until its transfer has ended.
        self.release()

    def on(self, device: int) -> int:
        if device not in self._held:
            try:
                self._held[device] = _idle[device].pop()
            except IndexError:
                self._held[device] = _native.create_stream(device)
        return self._held[device]

    def wait(self) -> None:
        for stream in self._held.values():
            _native.wait(stream)

    def release(self) -> None:
        """For streams that have finished their work."""
        while self._held:
            device, stream = self._held.popitem()
            _idle[device].append(stream)

    def abandon(self) -> None:
        """For streams that may still wait for a framework. Broken ones are not used again."""
        with contextlib.suppress(RuntimeError, OSError):
            self.wait()
            self.release()
        self._held.clear()
