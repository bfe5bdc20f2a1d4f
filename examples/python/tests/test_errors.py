"""Bad input raises an error that names it, and nothing is written."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from tensors import BF16, DeviceMemory, assert_same, pattern

import cuferry

MISMATCHES = [
    (pattern((4, 3)), ValueError, r"has shape \(4, 3\), but .* has shape \(3, 4\)"),
    (pattern((12,)), ValueError, r"has shape \(12,\)"),
    (pattern((1, 4)), ValueError, r"has shape \(1, 4\)"),
    (pattern((3, 4), "i4"), TypeError, "has dtype int32, but .* has dtype float32"),
    (pattern((3, 4), BF16), TypeError, "has dtype bfloat16"),
    (pattern((3, 4), ">f4"), TypeError, "has dtype >f4"),
    (np.zeros((3, 4), object), TypeError, "has an unsupported dtype: object"),
    (np.zeros((3, 4), "i2,i2"), TypeError, "has an unsupported dtype"),
    ([1.0], TypeError, "is of type list, which speaks neither"),
]


@pytest.mark.parametrize(("src", "error", "message"), MISMATCHES)
def test_a_wrong_source_is_named(dst_memory, src, error, message):
    first, second = dst_memory(pattern((3, 4), seed=1)), dst_memory(pattern((3, 4), seed=2))
    with pytest.raises(error, match=f"the source {message}"):
        cuferry.copy(src, first.tensor())
    with pytest.raises(error, match=f"source 1 {message}"):
        cuferry.copy_batch([(pattern((3, 4)), first.tensor()), (src, second.tensor())])
    assert_same(first.read(), first.initial)
    assert_same(second.read(), second.initial)


def test_bfloat16_is_not_float16(dst_memory):
    with pytest.raises(TypeError, match="float16, but the destination has dtype bfloat16"):
        cuferry.copy(pattern((4,), "f2"), dst_memory(pattern((4,), BF16)).tensor())


@pytest.mark.parametrize(
    "dst", [bytes(4), memoryview(bytearray(4)).toreadonly(), np.frombuffer(bytes(4), "B")]
)
def test_a_read_only_buffer_is_refused(dst):
    with pytest.raises(ValueError, match="the destination is read-only"):
        cuferry.copy(b"abcd", dst)
    assert not any(dst)


def test_a_numpy_scalar_is_only_a_source():
    dst = np.zeros(())
    cuferry.copy(np.float64(2), dst)
    assert dst == 2
    with pytest.raises(ValueError, match="the destination is read-only"):
        cuferry.copy(dst, np.float64(3))


@pytest.mark.parametrize("flag", [1, 2], ids=["read_only", "is_copy"])
def test_dlpack_flags_make_a_tensor_only_a_source(cuda, flag):
    memory = DeviceMemory(pattern((4,)))
    tensor = memory.tensor()
    tensor.managed.flags = flag
    with pytest.raises(ValueError, match="the destination is read-only"):
        cuferry.copy(pattern((4,), seed=1), tensor)
    assert_same(cuferry.to_numpy(tensor), memory.initial)


def test_a_producer_from_before_dlpack_1_is_only_a_source():
    values = pattern((4,))

    class Producer:
        def __dlpack__(self, stream=None):
            return values.__dlpack__(stream=stream)

        def __dlpack_device__(self):
            return values.__dlpack_device__()

    with pytest.raises(ValueError, match="the destination is read-only: Producer exports"):
        cuferry.copy(pattern((4,), seed=1), Producer())
    assert_same(cuferry.to_numpy(Producer()), pattern((4,)))


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        ("device_type", 10, BufferError, "tensor 'x' is on neither the host nor a CUDA device"),
        ("lanes", 2, TypeError, "tensor 'x' has an unsupported dtype"),
        ("bits", 4, TypeError, "tensor 'x' has an unsupported dtype"),
        ("data", None, BufferError, "tensor 'x' has no memory"),
        ("major", 2, BufferError, "while exporting tensor 'x'"),
    ],
)
def test_an_unusable_export_is_named(cuda, field, value, error, message):
    tensor = DeviceMemory(pattern((4,))).tensor()
    setattr(tensor.managed, field, value)
    with pytest.raises(error, match=message):
        cuferry.to_numpy({"x": tensor})


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, -4)])
def test_a_destination_may_not_overlap_itself(dst_memory, strides):
    dst = dst_memory(pattern((40,)))
    with pytest.raises(ValueError, match="the elements of the destination may overlap"):
        cuferry.copy(pattern((3, 4)), dst.tensor(lambda a: as_strided(a[8:], (3, 4), strides)))
    assert_same(dst.read(), dst.initial)


@pytest.mark.parametrize(
    ("pairs", "names"),
    [
        ([(np.s_[:10], np.s_[9:19])], "source 0 and destination 0"),
        ([(np.s_[:10], np.s_[:10])], "source 0 and destination 0"),
        ([(np.s_[:30:3], np.s_[1:21:2])], "source 0 and destination 0"),
        ([(np.s_[:5], np.s_[20:25]), (np.s_[:5], np.s_[24:29])], "destination 0 and destination 1"),
        ([(np.s_[:5], np.s_[10:15]), (np.s_[12:13], np.s_[30:31])], "destination 0 and source 1"),
    ],
)
def test_no_pair_may_write_what_one_reads_or_writes(dst_memory, pairs, names):
    memory = dst_memory(pattern((40,)))
    tensors = [[memory.tensor(lambda a, part=part: a[part]) for part in pair] for pair in pairs]
    with pytest.raises(ValueError, match=f"{names} overlap"):
        cuferry.copy_batch(tensors)
    assert_same(memory.read(), memory.initial)


def test_a_cuda_failure_is_a_runtime_error(cuda):
    tensor = DeviceMemory(pattern((4,))).tensor()
    tensor.managed.device_id = 99
    with pytest.raises(RuntimeError, match="choosing device 99"):
        cuferry.to_numpy(tensor)


def test_too_large_a_result_is_a_memory_error():
    with pytest.raises(MemoryError, match=str(1 << 60)):
        cuferry.to_numpy(np.broadcast_to(np.uint8(0), (1 << 60,)))


MASKED_CALLS = {
    "the source": lambda masked, _: cuferry.copy(masked, np.zeros(2)),
    "the destination": lambda masked, _: cuferry.copy(np.zeros(2), masked),
    "source 0": lambda masked, _: cuferry.copy_batch([(masked, np.zeros(2))]),
    "destination 0": lambda masked, _: cuferry.copy_batch([(np.zeros(2), masked)]),
    "the tensor": lambda masked, _: cuferry.to_numpy(masked),
    "tensor 0": lambda masked, _: cuferry.to_numpy([masked]),
    "tensor 'x'": lambda masked, path: cuferry.save(path, {"x": masked}),
    "destination 'x'": lambda masked, path: cuferry.load(path, {"x": masked}),
}


@pytest.mark.parametrize(("name", "call"), MASKED_CALLS.items(), ids=MASKED_CALLS)
def test_every_call_refuses_a_masked_array(cuda, tmp_path, name, call):
    cuferry.save(tmp_path / "f", {"x": np.zeros(2)}, sync=False)
    masked = np.ma.array([1.0, 2.0], mask=[False, True])
    with pytest.raises(TypeError, match=f"{name} is a masked array"):
        call(masked, tmp_path / "f")
    assert masked.data.tolist() == [1, 2]
    assert not cuferry.load(tmp_path / "f")["x"].any()


def test_prepare_takes_only_a_gpu_that_exists(cuda):
    cuferry.prepare(0)
    with pytest.raises(ValueError, match="a GPU's number, but is -1"):
        cuferry.prepare(-1)
    with pytest.raises(RuntimeError, match="looking for device 99"):
        cuferry.prepare(99)


@pytest.mark.parametrize("pair", [np.zeros((2, 3)), (b"a",), None])
def test_a_batch_takes_only_pairs(pair):
    with pytest.raises(TypeError, match="pair 1 is not a tuple or list of a source and a dest"):
        cuferry.copy_batch([(b"a", bytearray(1)), pair])
