"""JAX's arrays."""

import numpy as np
import pytest
import safetensors.numpy
from tensors import BF16, assert_same, pattern

import cuferry

jax = pytest.importorskip("jax")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return jax.devices(request.param)[0]


@pytest.mark.parametrize("dtype", ["?", "i4", "c8", BF16], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (300, 1000)], ids=str)
def test_an_array_is_a_source(device, dtype, shape):
    values = pattern(shape, dtype)
    assert_same(cuferry.to_numpy(jax.device_put(values, device)), values)


def test_an_array_is_no_destination(device):
    array = jax.device_put(np.zeros(4, "f4"), device)
    with pytest.raises(ValueError, match="the destination is read-only"):
        cuferry.copy(np.ones(4, "f4"), array)
    assert not cuferry.to_numpy(array).any()


def test_an_array_with_two_names_is_no_tied_weight(cuda, device, path):
    array = jax.device_put(pattern((4,)), device)
    cuferry.save(path, {"weight": array, "average": array})
    assert safetensors.numpy.load_file(path).keys() == {"weight", "average"}


def test_a_result_is_read_once_it_is_computed(device):
    @jax.jit
    def count(start):
        return jax.lax.fori_loop(0, 200, lambda _, value: jax.numpy.roll(value, 1) + 1, start)

    size = 1 << 24 if device.platform == "gpu" else 1 << 18
    assert (cuferry.to_numpy(count(jax.device_put(np.zeros(size, "i4"), device))) == 200).all()
