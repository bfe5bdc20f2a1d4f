"""What a call holds while it runs."""

from typing import Self

from . import _native


class Call(_native.Borrower):
    """Borrows tensors from their frameworks, through `source` and `destination`.

    Their bytes may be touched only after `wait`, which waits for earlier work on every tensor. Call
    that once all the checks have passed.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.streams.release()
        else:
            self.streams.abandon()
