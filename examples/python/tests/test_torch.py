"""PyTorch's tensors."""

from types import SimpleNamespace

import cuda_runtime
import numpy as np
import pytest
from tensors import BF16, DTYPES, assert_same, pattern

import cuferry

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    request.getfixturevalue("gpu" if request.param == "cuda" else "cuda")
    return request.param


def tensor_of(values, device):
    bits = torch.from_numpy(values.copy().view("B")).to(device)
    return bits.view(getattr(torch, values.dtype.name))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_both_ways(device, dtype):
    old, new = pattern((6, 8), dtype, 1), pattern((4, 6), dtype, 2)
    tensor = tensor_of(old, device)
    cuferry.copy(new, tensor[:, 1::2].T)
    old[:, 1::2] = new.T
    assert_same(tensor.view(torch.uint8).cpu().numpy(), old.view("B"))
    assert_same(cuferry.to_numpy(tensor[1:].T), old[1:].T)


def test_scalar_empty_and_expanded_tensors_are_sources(device):
    values = pattern((3,), BF16)
    tensor = tensor_of(values, device)
    scalar, empty, expanded = cuferry.to_numpy([tensor[1], tensor[:0], tensor.expand(2, 3)])
    assert_same(scalar, values[1, ...])
    assert_same(empty, values[:0])
    assert_same(expanded, np.tile(values, (2, 1)))


def test_conjugated_and_negated_views_are_read_but_not_written(device):
    values = np.array([1 + 2j, 3 - 4j], "c8")
    view = tensor_of(values, device).conj()
    assert view.is_conj() and view.imag.is_neg()
    for tensor, expected in [(view, values.conj()), (view.imag, -values.imag)]:
        assert_same(cuferry.to_numpy(tensor), expected)
        with pytest.raises(ValueError, match="the destination is a conjugated or negated view"):
            cuferry.copy(expected, tensor)


def test_autograd_notices_a_written_parameter(device):
    weight = torch.nn.Parameter(torch.ones(3, device=device))
    loss = (weight * weight).sum()
    cuferry.copy(np.full(3, 2, "f4"), weight)
    assert cuferry.to_numpy(weight).tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_inference_tensor_can_be_filled(device):
    with torch.inference_mode():
        tensor = torch.zeros(2, device=device)
    cuferry.copy(np.ones(2, "f4"), tensor)
    assert tensor.tolist() == [1, 1]


def test_a_model_with_tied_weights_is_saved_and_loaded(device, tmp_path):
    from safetensors.torch import load_file

    def new_model():
        layers = torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8)
        model = torch.nn.Sequential(*layers).to(device, torch.bfloat16)
        model[2].weight = model[0].weight
        return model

    saved, loaded = new_model().state_dict(), new_model().state_dict()
    cuferry.save(tmp_path / "f", saved)
    cuferry.load(tmp_path / "f", loaded)
    for each in (loaded, load_file(tmp_path / "f", device)):
        torch.testing.assert_close(each, saved, rtol=0, atol=0)


@pytest.mark.parametrize("nbytes", [8, 4 << 20])
@pytest.mark.parametrize("side_stream", [False, True])
def test_calls_follow_the_current_stream(gpu, nbytes, side_stream):
    stream = torch.cuda.Stream() if side_stream else torch.cuda.default_stream()
    values = pattern((nbytes,), "B")
    with torch.cuda.stream(stream):
        tensor = torch.ones(nbytes, dtype=torch.uint8, device="cuda")
        cuferry.to_numpy(tensor)  # The first call may wait for the whole device.

        cuda_runtime.delay(stream.cuda_stream)
        tensor.fill_(7)
        assert not stream.query()
        assert (cuferry.to_numpy(tensor) == 7).all()

        cuda_runtime.delay(stream.cuda_stream)
        tensor.fill_(9)
        cuferry.copy(values, tensor)
        assert_same(tensor.cpu().numpy(), values)


@pytest.mark.parametrize("index", [0, 1], ids=["current_gpu", "other_gpu"])
@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.numpy()[1:]], ids=["tensor", "array"])
def test_a_pinned_tensor_follows_its_non_blocking_copy(gpu, index, form):
    if index >= torch.cuda.device_count():
        pytest.skip("there is only one device")
    pinned = torch.zeros(1 << 20).pin_memory()
    stream = torch.cuda.Stream(index)
    with torch.cuda.stream(stream):
        ones = torch.ones(1 << 20, device=stream.device)
        cuda_runtime.delay(stream.cuda_stream)
        pinned.copy_(ones, non_blocking=True)
        assert not stream.query()
        with torch.cuda.device(0):
            assert (cuferry.to_numpy(form(pinned)) == 1).all()
    cuferry.copy(ones * 2, pinned)
    assert (pinned == 2).all()


@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.numpy()[1:]], ids=["tensor", "array"])
def test_a_pinned_tensor_waits_for_each_gpu_that_has_a_context(monkeypatch, form):
    waited = []

    def current_stream(device):
        return SimpleNamespace(synchronize=lambda: waited.append(device))

    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda _: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda i: i % 2 == 1, raising=False)
    cuferry.to_numpy(form(torch.ones(3)))
    assert sorted(waited) == [1, 3]


def refuse_cuda(*_):
    raise AssertionError("CUDA was called")


def copy_on_the_host(row):
    """Runs in a worker. Without a GPU, asking whether a tensor is pinned would go unnoticed."""
    torch.Tensor.is_pinned = torch.cuda.current_stream = refuse_cuda
    first, second = torch.empty_like(row), torch.empty_like(row)
    cuferry.copy(row, first)
    cuferry.copy_batch([(first.numpy(), second)])
    return cuferry.to_numpy(second).tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_host_copies_work_in_a_forked_data_loader_worker(device):
    rows = torch.arange(6.0).reshape(2, 3)
    assert_same(cuferry.to_numpy(rows.to(device)), rows.numpy())  # On a GPU, this starts CUDA.
    loader = torch.utils.data.DataLoader(
        rows,
        batch_size=None,
        collate_fn=copy_on_the_host,
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert list(loader) == rows.tolist()


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_masked_tensor_is_refused():
    masked = torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))
    with pytest.raises((BufferError, TypeError), match="tensor 'x'"):
        cuferry.to_numpy({"x": masked})


def test_a_tensor_with_no_strided_memory_is_named():
    with pytest.raises(BufferError, match="tensor 'sparse'"):
        cuferry.to_numpy({"sparse": torch.eye(2).to_sparse()})
    with pytest.raises((BufferError, ValueError), match="tensor 'meta'"):
        cuferry.to_numpy({"meta": torch.empty(2, device="meta")})
