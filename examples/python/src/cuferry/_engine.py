"""The engines that calls run on."""

from . import _native


def prepare(device: int) -> None:
    """Pins the staging memory of GPU number `device`, starts the workers and loads the kernels.

    Batches of small tensors, and files of them, are many times faster with the kernels. Loading
    them waits for the GPU's running kernels, so no call does it unasked, except a strided copy.
    """
    if device < 0:
        raise ValueError(f"the device must be a GPU's number, but is {device}")
    _native.prepare(device)
