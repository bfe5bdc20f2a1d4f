"""`to`, for tensors, containers and modules."""

from collections import OrderedDict, UserDict, defaultdict, namedtuple
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import pytest
from tensors import BF16, DeviceMemory, HostMemory, assert_same

import cuferry
from cuferry import _native, _to

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """For "cpu", each tensor is copied as if it had to cross the link, which needs no GPU."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    else:
        monkeypatch.setattr(_to, "_crosses_link", lambda *_: True)
        monkeypatch.setattr(_to, "_can_move", lambda src, dst: src == dst)
    return request.param


LAYOUTS = {
    "contiguous": lambda t: t,
    "channels_last": lambda t: t.contiguous(memory_format=torch.channels_last),
    "sliced": lambda t: t.transpose(0, 2)[1:, :, ::2],
    "expanded": lambda t: t[:1].expand(t.shape),
    "scalar": lambda t: t[0, 0, 0, 0],
    "empty": lambda t: t[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("side", [4, 300], ids=["small", "large"])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float64, torch.int32], ids=str)
def test_a_tensor_goes_there_and_back_as_in_pytorch(device, layout, side, dtype):
    tensor = layout(100 * torch.randn(6, 3, side, side))
    expected = tensor.to(device, dtype, copy=True)
    there = cuferry.to(tensor, device, dtype)
    torch.testing.assert_close(there, expected, rtol=0, atol=0, check_stride=True)
    tensor = layout(100 * torch.randn(6, 3, side, side, device=device))
    back, expected = cuferry.to(tensor, "cpu", dtype), tensor.to("cpu", dtype, copy=True)
    torch.testing.assert_close(back, expected, rtol=0, atol=0, check_stride=True)


Point = namedtuple("Point", "x y")


@dataclass(frozen=True)
class Sample:
    image: object
    label: str


def test_containers_keep_their_types_and_other_values(device):
    tensor, array = torch.arange(4.0), np.zeros(2)
    given = OrderedDict(
        a=[tensor, (tensor + 1, None)],
        b=defaultdict(list, {3: Point(tensor.long(), "text")}),
        c=UserDict(sample=Sample(tensor, "cat"), array=array),
        d=MappingProxyType({"x": tensor}),
    )
    moved = cuferry.to(given, device, torch.float16)
    assert [type(each) for each in moved.values()] == [type(each) for each in given.values()]
    assert type(moved) is OrderedDict and moved["b"].default_factory is list
    torch.testing.assert_close(moved["a"][1], ((tensor + 1).to(device).half(), None))
    torch.testing.assert_close(moved["b"][3].x, tensor.long().to(device))
    assert moved["c"]["sample"].image is moved["a"][0] is moved["d"]["x"]
    assert moved["c"]["array"] is array and moved["b"][3].y == "text"
    assert given["a"][0] is tensor and given["c"]["sample"].image is tensor


def new_model():
    torch.manual_seed(0)
    layers = torch.nn.Linear(800, 800), torch.nn.BatchNorm1d(800), torch.nn.Linear(800, 800)
    model = torch.nn.Sequential(*layers)
    model[2].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    model(torch.randn(4, 800)).square().sum().backward()
    return model


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
def test_a_module_moves_in_place_with_its_ties_and_gradients(device, dtype):
    model, expected = new_model(), new_model()
    parameters = list(model.parameters())
    for target in (device, "cpu", device):
        old_address = model[0].weight.data_ptr()
        assert cuferry.to(model, target, dtype) is model
        expected.to(target, dtype)
        assert model[0].weight.data_ptr() != old_address and model[2].weight is model[0].weight
        torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
        for before, now, wanted in zip(
            parameters, model.parameters(), expected.parameters(), strict=True
        ):
            assert now is before and now.requires_grad == wanted.requires_grad
            torch.testing.assert_close(now.grad, wanted.grad, rtol=0, atol=0)


def test_a_state_dict_keeps_its_ties_and_its_metadata(device):
    state = new_model().state_dict()
    moved = cuferry.to(state, device)
    assert moved["0.weight"].data_ptr() == moved["2.weight"].data_ptr()
    assert moved["0.weight"].data_ptr() != state["0.weight"].data_ptr()
    assert moved._metadata == state._metadata


def test_a_conversion_that_pytorch_does_keeps_a_state_dict_s_ties():
    moved = cuferry.to(new_model().state_dict(), "cpu", torch.bfloat16)
    assert moved["0.weight"].dtype == torch.bfloat16
    assert moved["0.weight"].data_ptr() == moved["2.weight"].data_ptr()


def test_a_parameter_beside_its_module_stays_that_module_s(device):
    model = new_model()
    weight, _ = cuferry.to([model[0].weight, model], device)
    assert weight is model[0].weight and weight.device.type == device


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_host(device):
    given = torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(3)], enforce_sorted=False)
    (moved,) = cuferry.to([given], device)
    assert type(moved) is type(given) and moved.batch_sizes is given.batch_sizes
    torch.testing.assert_close(tuple(moved), tuple(given.to(device)))


def test_leaves_stay_leaves_and_other_tensors_stay_in_their_graph(device):
    leaf, parameter = torch.ones(3, requires_grad=True), torch.nn.Parameter(torch.ones(3))
    moved_leaf, moved_parameter, product = cuferry.to([leaf, parameter, 2 * leaf], device)
    assert moved_leaf.is_leaf and moved_leaf.requires_grad
    assert type(moved_parameter) is torch.nn.Parameter and moved_parameter.requires_grad
    product.sum().backward()
    assert leaf.grad.tolist() == [2, 2, 2]


def test_sparse_and_conjugated_tensors_move_too(device):
    given = [torch.eye(3).to_sparse(), torch.tensor([1 + 2j]).conj()]
    torch.testing.assert_close(cuferry.to(given, device), [each.to(device) for each in given])


def test_a_tensor_that_is_there_already_is_returned():
    tensor = torch.ones(3)
    assert cuferry.to(tensor, "cpu") is tensor


def test_bad_arguments_are_named():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="a list contains itself"):
        cuferry.to(loop, "cpu")
    with pytest.raises(TypeError, match="but got a ndarray"):
        cuferry.to(np.zeros(2), "cpu")
    with pytest.raises(TypeError, match="dtype must be one of PyTorch's"):
        cuferry.to(torch.ones(2), "cpu", np.float16)
    with pytest.raises(TypeError, match="takes a floating-point dtype"):
        cuferry.to(torch.nn.Linear(2, 2), "cpu", torch.int8)
    with pytest.raises(ValueError, match="but is meta"):
        cuferry.to(torch.ones(2), "meta")


VIEWS = {
    "flat": lambda a: a,
    "reversed": lambda a: a[::-1].T,
    "sliced": lambda a: a[1::2, 3:],
    "expanded": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "scalar": lambda a: a[3, 4, ...],
}


@pytest.mark.parametrize("types", [("f4", "f2"), ("f4", BF16), (BF16, "f8")], ids=str)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    ("src_memory", "dst_memory"), [(HostMemory, DeviceMemory), (DeviceMemory, HostMemory)]
)
def test_the_library_converts_on_the_way(cuda, src_memory, dst_memory, types, view):
    src = src_memory(np.random.default_rng(0).normal(size=(50, 50)).astype(types[0]))
    expected = view(src.initial).astype(types[1], order="C")
    dst = dst_memory(np.zeros_like(expected))
    _native.convert_batch([(src.tensor(view), dst.tensor())])
    assert_same(dst.read(), expected)
