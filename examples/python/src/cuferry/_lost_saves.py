"""Reports the failed saves of a child that `multiprocessing` has forked.

Such a child ends with `os._exit`. That skips the library's exit handler, which elsewhere prints the
failure of a handle that still exists, and sets the exit status.
"""

import os
import sys
from typing import NoReturn

from ._native import Transfer


def skips_exit_handlers() -> bool:
    module = sys.modules.get("multiprocessing")
    if module is None or module.parent_process() is None:
        return False
    return bool(module.get_start_method(allow_none=True) != "spawn")


def report_if_failed(save: Transfer) -> None:
    """Takes a save that has ended. A later `wait` still raises, and keeps the exit status at 0."""
    try:
        save.wait()
    except (OSError, RuntimeError, ValueError, MemoryError) as error:
        if _is_unnoticed(save):
            _fail_at_exit(save)
            print(error, file=sys.stderr, flush=True)


def _is_unnoticed(save: Transfer) -> bool:
    """Whether only `report_if_failed` has seen the failure."""
    return save._times_raised == 1


def _fail_at_exit(save: Transfer) -> None:
    real_exit, process = os._exit, os.getpid()

    def exit_with_failure(status: int) -> NoReturn:
        real_exit(status or int(os.getpid() == process and _is_unnoticed(save)))

    # `multiprocessing` has no hook that runs after the child's threads and can set its status.
    os._exit = exit_with_failure
