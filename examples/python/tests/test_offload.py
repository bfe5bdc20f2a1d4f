"""`cuferry.torch.offload_activations`."""

import contextlib
import gc
import weakref

import pytest

import cuferry

torch = pytest.importorskip("torch")


class HostLink:
    """Stands in for the link where the "GPU" is the host."""

    def __init__(self, _):
        self.host_tensor_like = torch.empty_like

    def current_stream(self):
        return None

    def start(self, src, dst, _after):
        return cuferry.copy_async(src, dst)

    def hand_over(self, _):
        pass


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    else:
        monkeypatch.setattr(cuferry.torch._offload, "_is_on_gpu", lambda _: True)
        monkeypatch.setattr(cuferry.torch._offload, "_Link", HostLink)
    return request.param


def offloading(window_bytes=0):
    return cuferry.torch.offload_activations(window_bytes=window_bytes, min_bytes=0)


class Block(torch.nn.Module):
    """Saves transposed, sliced and expanded tensors, and some of them twice."""

    def __init__(self, width):
        super().__init__()
        self.spread, self.join = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)

    def forward(self, x):
        a, b, c = self.spread(x).chunk(3, dim=-1)
        mixed = (a @ b.T).softmax(-1) @ c
        return x + self.join((mixed * mixed[:1].expand_as(mixed)).relu_()).tanh()


def gradients(device, context, backward_passes=1):
    torch.manual_seed(0)
    width = 512 if device == "cuda" else 32
    model = torch.nn.Sequential(*(Block(width) for _ in range(5))).to(device)
    with context:
        loss = model(torch.randn(4 * width, width, device=device)).square().mean()
    for _ in range(backward_passes):
        loss.backward(retain_graph=True)
    return [each.grad for each in model.parameters()]


@pytest.mark.parametrize("window_bytes", [0, 200_000, 30 << 20, 1 << 40])
@pytest.mark.parametrize("backward_passes", [1, 2])
def test_gradients_are_exact(device, window_bytes, backward_passes):
    expected = gradients(device, contextlib.nullcontext(), backward_passes)
    actual = gradients(device, offloading(window_bytes), backward_passes)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_gradients_are_exact_on_a_side_stream(gpu):
    with torch.cuda.stream(torch.cuda.Stream()):
        expected = gradients("cuda", contextlib.nullcontext())
        torch.testing.assert_close(gradients("cuda", offloading()), expected, rtol=0, atol=0)


@pytest.mark.parametrize("rrelu", [torch.rrelu, torch.rrelu_])
def test_rrelu_s_noise_is_not_read_before_it_is_filled(device, rrelu):
    def gradient(context):
        torch.manual_seed(0)
        x = torch.randn(1000, device=device, requires_grad=True)
        with context:
            loss, _ = chain(rrelu(2 * x, training=True), 5)
        loss.backward()
        return x.grad

    assert torch.equal(gradient(offloading()), gradient(contextlib.nullcontext()))


def chain(x, length):
    """Returns the result, and weak references to the memory of the tensors that autograd saves."""
    storages = []
    for _ in range(length):
        x = x.tanh()
        storages.append(weakref.ref(x.untyped_storage()))
    return x.sum(), storages


def test_only_the_window_stays_and_it_goes_with_the_graph(device):
    x = torch.randn(1000, device=device, requires_grad=True)
    with offloading(window_bytes=3 * x.nbytes):
        loss, storages = chain(x, 10)
    assert [each() is not None for each in storages] == 7 * [False] + 3 * [True]
    gc.disable()
    try:
        del loss
        if device == "cuda":
            torch.cuda.synchronize()
            # Each call lets go of some transfers that have ended.
            for _ in range(20):
                cuferry.copy_batch_async([])
        assert not any(each() is not None for each in storages)
    finally:
        gc.enable()


def test_a_step_needs_a_fraction_of_the_memory(gpu):
    x = torch.randn(4 << 20, device="cuda", requires_grad=True)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with cuferry.torch.offload_activations(window_bytes=2 * x.nbytes):
        loss, _ = chain(x, 40)
    loss.backward()
    assert torch.cuda.max_memory_allocated() - before < 12 * x.nbytes


@pytest.mark.parametrize("later_steps", [0, 5], ids=["on_the_gpu", "offloaded"])
def test_a_saved_tensor_that_was_changed_raises(device, later_steps):
    with offloading():
        saved = torch.randn(1000, device=device, requires_grad=True).exp()
        loss, _ = chain(saved.mul_(2), later_steps)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_parameter_that_was_changed_raises(device):
    layer = torch.nn.Linear(8, 8, device=device)
    with offloading():
        loss, _ = chain(layer(torch.ones(2, 8, device=device, requires_grad=True)), 5)
    torch.nn.init.zeros_(layer.weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_negative_size_is_refused():
    with pytest.raises(ValueError, match="must not be negative"), offloading(-1):
        pass
