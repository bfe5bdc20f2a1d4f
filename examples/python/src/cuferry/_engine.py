"""The engines that calls run on."""

from . import _native


def prepare(device: int) -> None:
    """Pins the staging memory of GPU number `device`, starts the workers and loads the kernels.

    Batches of small tensors, and files of them, are many times faster with the kernels. Loading
    them waits for the GPU's running kernels, so no call does it unasked, except a copy that is
    strided, indexed or converted.
    """
    _native.prepare(_checked(device))


def configure(
    *,
    workers: int = 0,
    staging_bytes: int | None = None,
    stream_staging_bytes: int | None = None,
    file_buffer_bytes: int = 0,
    low_latency: bool = False,
) -> None:
    """Replaces the settings for every GPU. Each is explained at its namesake in `cuferry::config`.

    Call it before any other function. Raises `RuntimeError` if that is too late, and `ValueError`
    if a setting is out of range.
    """
    counts = {
        "workers": workers,
        "staging_bytes": staging_bytes,
        "stream_staging_bytes": stream_staging_bytes,
        "file_buffer_bytes": file_buffer_bytes,
    }
    for name, count in counts.items():
        if count is not None and count < 0:
            raise ValueError(f"{name} must not be negative, but is {count}")
    try:
        _native.configure(
            workers, staging_bytes, stream_staging_bytes, file_buffer_bytes, low_latency
        )
    except PermissionError as error:
        raise RuntimeError("configure must come before any other call of cuferry") from error


def stats(device: int | None = None) -> dict[str, int]:
    """The totals of a GPU's engine, by default the current GPU's, as in `cuferry::statistics`."""
    return _native.stats(_native.current_device() if device is None else _checked(device))


def _checked(device: int) -> int:
    if device < 0:
        raise ValueError(f"the device must be a GPU's number, but is {device}")
    return device
