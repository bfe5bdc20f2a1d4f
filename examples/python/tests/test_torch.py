"""PyTorch's tensors."""

import subprocess
import sys
import weakref
from types import SimpleNamespace

import cuda_runtime
import numpy as np
import pytest
from tensors import BF16, DTYPES, DeviceMemory, assert_same, pattern

import cuferry

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")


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


def new_model(device, tied=True):
    layers = torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8)
    model = torch.nn.Sequential(*layers).to(device, torch.bfloat16)
    if tied:
        model[2].weight = model[0].weight
    return model


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("tied", [True, False])
def test_a_model_with_tied_weights_is_saved_and_loaded(device, path, tied):
    saved, loaded = new_model(device), new_model(device, tied)
    cuferry.save(path, saved.state_dict())
    cuferry.load(path, loaded.state_dict())
    assert_same_weights(loaded, saved)


def test_load_model_takes_our_tied_weights(device, path):
    saved, loaded = new_model(device), new_model(device)
    cuferry.save(path, saved.state_dict())
    assert "2.weight" not in safetensors_torch.load_file(path)
    safetensors_torch.load_model(loaded, path, strict=True)
    assert_same_weights(loaded, saved)


def test_we_load_what_save_model_stored_once(device, path):
    saved, loaded = new_model(device), new_model(device)
    for model in (saved, loaded):
        model.register_buffer("row", model[0].weight.detach()[3])
    safetensors_torch.save_model(saved, path)
    assert not {"2.weight", "row"} & safetensors_torch.load_file(path).keys()
    cuferry.load(path, loaded.state_dict())
    assert_same_weights(loaded, saved)


def test_an_untied_model_s_file_is_refused_by_a_tied_model(device, path):
    cuferry.save(path, new_model(device, tied=False).state_dict())
    with pytest.raises(ValueError, match="'0.weight' and destination '2.weight' overlap"):
        cuferry.load(path, new_model(device).state_dict())


def test_transformers_and_we_read_each_other_s_files(device, path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    first, second = (transformers.GPT2LMHeadModel(config).to(device) for _ in range(2))
    first.save_pretrained(path.parent)
    cuferry.save(path, second.state_dict())
    loaded, report = transformers.GPT2LMHeadModel.from_pretrained(
        path.parent, output_loading_info=True, local_files_only=True
    )
    assert not any(report.values())
    assert_same_weights(loaded.to(device), second)

    first.save_pretrained(path.parent)
    cuferry.load(path, second.state_dict())
    assert_same_weights(second, first)


@pytest.mark.parametrize(
    ("given", "written"),
    [(None, {"format": "pt"}), ({"a": "1"}, {"format": "pt", "a": "1"}), ({"format": "np"},) * 2],
)
def test_the_format_is_pt_unless_the_caller_says(device, path, given, written):
    cuferry.save(path, {"x": torch.ones(2, device=device)}, metadata=given)
    with safetensors_torch.safe_open(path, "pt") as file:
        assert file.metadata() == written


def test_float4_goes_to_and_from_safetensors(device, path):
    packed, scales = pattern((4, 6), "B"), tensor_of(pattern((4,), BF16), device)
    pairs = tensor_of(packed, device).view(torch.float4_e2m1fn_x2)
    safetensors_torch.save_file(
        {"w": tensor_of(packed, "cpu").view(pairs.dtype), "scales": scales}, path
    )
    w, loaded_scales = torch.zeros(6, 4, dtype=torch.uint8, device=device), torch.zeros_like(scales)
    cuferry.load(path, {"w": w.view(pairs.dtype).T, "scales": loaded_scales})
    assert_same(w.cpu().numpy(), packed.T)
    assert torch.equal(loaded_scales.view(torch.int16), scales.view(torch.int16))

    cuferry.save(path, {"w": pairs[::2], "array": cuferry.to_numpy(pairs)})
    loaded = safetensors_torch.load_file(path)
    for name, expected in [("w", packed[::2]), ("array", packed)]:
        assert loaded[name].dtype == pairs.dtype
        assert_same(loaded[name].view(torch.uint8).numpy(), expected)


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


def test_a_subclass_with_memory_of_its_own_is_a_tensor(device):
    class Tagged(torch.Tensor):
        pass

    src, dst = torch.arange(4.0).as_subclass(Tagged), torch.zeros(4, device=device)
    cuferry.copy(src, dst.as_subclass(Tagged))
    assert dst.tolist() == [0, 1, 2, 3]


WITHOUT_EXCHANGE_TABLE = """
import sys, torch, cuferry

del torch.Tensor.__dlpack_c_exchange_api__
src, dst = torch.arange(4.0, requires_grad=True), torch.zeros(4, device=sys.argv[1])
cuferry.copy_async(src, dst).wait()
print(cuferry.to_numpy(dst).tolist(), dst._version)
"""


def test_pytorch_needs_no_exchange_table(device):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("every other test runs without the table")
    command = [sys.executable, "-c", WITHOUT_EXCHANGE_TABLE, device]
    assert subprocess.check_output(command, text=True, timeout=120) == "[0.0, 1.0, 2.0, 3.0] 1\n"


@pytest.mark.parametrize("nbytes", [8, 4 << 20])
@pytest.mark.parametrize("side_stream", [False, True])
@pytest.mark.parametrize("pinned", [False, True])
def test_async_copies_are_ordered_in_the_current_stream(gpu, nbytes, side_stream, pinned):
    cuferry.prepare(0)
    stream = torch.cuda.Stream() if side_stream else torch.cuda.default_stream()
    src, dst = (torch.full((nbytes,), 3, dtype=torch.uint8, pin_memory=pinned) for _ in range(2))
    with torch.cuda.stream(stream):
        tensor = torch.ones(nbytes, dtype=torch.uint8, device="cuda").add_(1)
        cuda_runtime.delay(stream.cuda_stream, 0.5)
        tensor.fill_(9)
        cuferry.copy_async(src, tensor)
        tensor.add_(1)
        transfer = cuferry.copy_async(tensor, dst)
        tensor.fill_(0)
        assert not transfer.done()
        transfer.wait()
    assert (dst == 4).all()


def test_a_transfer_holds_memory_that_its_tensor_has_given_up(stream):
    src, dst = torch.arange(1 << 20, dtype=torch.int32), DeviceMemory(np.zeros(1 << 20, "i4"))
    storage = weakref.ref(src.untyped_storage())
    cuferry.prepare(0)
    cuda_runtime.delay(stream, 0.5)
    transfer = cuferry.copy_async(src, dst.array(stream))
    src.data = torch.zeros(1, dtype=torch.int32)
    assert storage() is not None
    transfer.wait()
    assert storage() is None
    assert_same(dst.read(), np.arange(1 << 20, dtype="i4"))


@pytest.mark.parametrize("indices_on_host", [False, True])
def test_rows_are_picked_by_a_tensor(device, indices_on_host):
    table, batch = torch.randn(100, 16), torch.zeros(3, 16, device=device)
    indices = torch.tensor([99, 0, 7], device="cpu" if indices_on_host else device)
    cuferry.copy(cuferry.rows(table, indices), batch)
    assert torch.equal(batch.cpu(), table[[99, 0, 7]])
