import os

import cuda_runtime
import pytest
from tensors import DeviceMemory, HostMemory

from cuferry import _native

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def skip_without_gpu(reason):
    if os.environ.get("CUFERRY_REQUIRE_GPU") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture
def cuda():
    """For tests that run on the model or on a GPU."""
    if cuda_runtime.device_count() == 0:
        skip_without_gpu("there is no CUDA device, or no libcudart.so in $CUDA_HOME/lib64")


@pytest.fixture
def gpu(cuda):
    """For tests of a framework's device memory, which the model doesn't know."""
    if cuda_runtime.IS_MODEL:
        skip_without_gpu("the module was built with the CPU model")


@pytest.fixture
def two_devices(cuda):
    if cuda_runtime.device_count() < 2:
        pytest.skip("there is only one device")


@pytest.fixture(params=[HostMemory, DeviceMemory], ids=["from_host", "from_device"])
def src_memory(request, cuda):
    return request.param


@pytest.fixture(params=[HostMemory, DeviceMemory], ids=["to_host", "to_device"])
def dst_memory(request, cuda):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def stream(cuda):
    """A new non-blocking stream of the first device. Its work ends with the test."""
    made = _native.create_stream(0)
    yield made
    cuda_runtime.synchronize(made)
