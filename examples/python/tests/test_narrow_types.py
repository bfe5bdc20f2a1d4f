"""Files with types that are narrower than a byte, or unknown."""

import ml_dtypes
import numpy as np
import pytest
import safetensors
from handmade_files import field, file_of
from tensors import BF16, DeviceMemory, assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")

SCALES = pattern((4,), BF16)
NARROW = [
    ("F4", "float4_e2m1fn", 4),
    ("F6_E2M3", "float6_e2m3fn", 6),
    ("F6_E3M2", "float6_e3m2fn", 6),
]


def write_beside_scales(path, type_name, shape, data):
    header = {"scales": field("BF16", (4,)), "w": field(type_name, shape, (8, 8 + len(data)))}
    path.write_bytes(file_of(header, SCALES.tobytes() + data))


def packed_bytes(codes, bits):
    number = sum(int(code) << (i * bits) for i, code in enumerate(codes.flat))
    return number.to_bytes(codes.size * bits // 8, "little")


def device_pairs(memory, view=lambda whole: whole):
    """Bytes as PyTorch exports its float4_e2m1fn_x2."""
    tensor = memory.tensor(view)
    tensor.managed.code, tensor.managed.bits, tensor.managed.lanes = 17, 4, 2
    return tensor


@pytest.mark.parametrize("type_name", ["F4", "F6_E2M3", "F3_FUTURE"])
def test_a_tensor_loads_whatever_its_neighbour_is(dst_memory, path, type_name):
    write_beside_scales(path, type_name, (16,) if type_name == "F6_E2M3" else (24,), bytes(12))
    dst = dst_memory(np.zeros_like(SCALES))
    cuferry.load(path, {"scales": dst.tensor()})
    assert_same(dst.read(), SCALES)


def test_a_request_for_an_unknown_type_is_refused(path):
    write_beside_scales(path, "F3_FUTURE", (8,), bytes(3))
    scales = np.zeros_like(SCALES)
    for tensors in (None, {"scales": scales, "w": bytearray(3)}):
        with pytest.raises(TypeError, match="'w' in .* has the unsupported dtype 'F3_FUTURE'"):
            cuferry.load(path, tensors)
    assert not scales.any()


def test_the_low_half_of_a_byte_is_the_first_float4(path):
    write_beside_scales(path, "F4", (2, 3), b"\x21\xf7\x0a")
    assert cuferry.load(path)["w"].astype(float).tolist() == [[0.5, 1, 6], [-6, -1, 0]]


@pytest.mark.parametrize(("type_name", "dtype", "bits"), NARROW)
@pytest.mark.parametrize("shape", [(9, 32), (0, 4)], ids=str)
def test_narrow_elements_are_loaded_and_saved(path, type_name, dtype, bits, shape):
    codes = pattern(shape, "B") >> (8 - bits)
    values = codes.view(getattr(ml_dtypes, dtype))
    write_beside_scales(path, type_name, shape, packed_bytes(codes, bits))
    assert_same(cuferry.load(path)["w"], values)
    transposed, scales = np.zeros(shape[::-1], values.dtype).T, np.zeros_like(SCALES)
    cuferry.load(path, {"w": transposed, "scales": scales})
    assert_same(transposed, values)
    assert_same(scales, SCALES)

    cuferry.save(path, {"w": transposed, "scales": scales})
    saved = dict(safetensors.deserialize(path.read_bytes()))["w"]
    assert saved == {"dtype": type_name, "shape": list(shape), "data": packed_bytes(codes, bits)}


@pytest.mark.parametrize(("type_name", "row_bytes"), [("F4", 4), ("F6_E3M2", 6)])
def test_uint8_takes_the_packed_bytes(dst_memory, path, type_name, row_bytes):
    packed = pattern((2, row_bytes), "B")
    write_beside_scales(path, type_name, (2, 8), packed.tobytes())
    dst = dst_memory(np.zeros_like(packed))
    cuferry.load(path, {"w": dst.tensor()})
    assert_same(dst.read(), packed)


def test_pairs_of_float4_are_saved_loaded_and_copied(path):
    src, dst = DeviceMemory(pattern((4, 6), "B", 1)), DeviceMemory(pattern((6, 4), "B", 2))
    cuferry.save(path, {"w": device_pairs(src)})
    saved = dict(safetensors.deserialize(path.read_bytes()))["w"]
    assert saved == {"dtype": "F4", "shape": [4, 12], "data": src.initial.tobytes()}
    cuferry.load(path, {"w": device_pairs(dst, np.transpose)})
    assert_same(dst.read(), src.initial.T)
    cuferry.copy(cuferry.to_numpy(device_pairs(src))[::-1], device_pairs(dst, np.transpose))
    assert_same(dst.read(), src.initial[::-1].T)


@pytest.mark.parametrize(
    ("shape", "dst", "error", "message"),
    [
        ((3, 2), np.zeros((3, 2), "B"), ValueError, r"packed, has shape \(3, 1\), but"),
        ((2, 3), np.zeros((2, 1), "B"), ValueError, "a row of 'w' in .* fills no whole bytes"),
        ((3, 2), np.zeros((3, 2), "f2"), TypeError, "has dtype float4_e2m1fn, but"),
    ],
)
def test_a_destination_that_does_not_fit_is_named(path, shape, dst, error, message):
    write_beside_scales(path, "F4", shape, b"abc")
    with pytest.raises(error, match=message):
        cuferry.load(path, {"w": dst})
    assert not dst.any()


def test_save_refuses_float4_that_a_file_can_not_describe(path):
    with pytest.raises(ValueError, match="'w' has shape .* fills no whole bytes"):
        cuferry.save(path, {"w": np.zeros(3, ml_dtypes.float4_e2m1fn)})
    with pytest.raises(ValueError, match="'w' is a pair of float4 values with no axis"):
        cuferry.save(path, {"w": device_pairs(DeviceMemory(pattern((), "B")))})
    assert not path.exists()
