"""What NumPy, DLPack and safetensors call each element type."""

from typing import Any

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

# The type, its DLDataTypeCode, and its name in a file.
_TYPES: list[tuple[type, int, str | None]] = [
    (np.int8, 0, "I8"),
    (np.int16, 0, "I16"),
    (np.int32, 0, "I32"),
    (np.int64, 0, "I64"),
    (np.uint8, 1, "U8"),
    (np.uint16, 1, "U16"),
    (np.uint32, 1, "U32"),
    (np.uint64, 1, "U64"),
    (np.float16, 2, "F16"),
    (np.float32, 2, "F32"),
    (np.float64, 2, "F64"),
    (ml_dtypes.bfloat16, 4, "BF16"),
    (np.complex64, 5, "C64"),
    (np.complex128, 5, None),
    (np.bool_, 6, "BOOL"),
    (ml_dtypes.float8_e4m3fn, 10, "F8_E4M3"),
    (ml_dtypes.float8_e4m3fnuz, 11, "F8_E4M3FNUZ"),
    (ml_dtypes.float8_e5m2, 12, "F8_E5M2"),
    (ml_dtypes.float8_e5m2fnuz, 13, "F8_E5M2FNUZ"),
    (ml_dtypes.float8_e8m0fnu, 14, "F8_E8M0"),
]

# The types that a file packs into fewer than eight bits each. In NumPy each element takes a byte.
_NARROW_TYPES: list[tuple[type, int, str]] = [
    (ml_dtypes.float4_e2m1fn, 4, "F4"),
    (ml_dtypes.float6_e2m3fn, 6, "F6_E2M3"),
    (ml_dtypes.float6_e3m2fn, 6, "F6_E3M2"),
]
NARROW_BITS: dict[DType, int] = {np.dtype(scalar): bits for scalar, bits, _ in _NARROW_TYPES}

# PyTorch's type for two float4 values in one byte. NumPy has none, so a record stands for it.
FLOAT4_PAIR: DType = np.dtype([("float4_e2m1fn_x2", np.uint8)])

# The key is (code, bits, lanes).
FROM_DLPACK: dict[tuple[int, int, int], DType] = {
    (code, 8 * np.dtype(scalar).itemsize, 1): np.dtype(scalar) for scalar, code, _ in _TYPES
} | {(17, 4, 2): FLOAT4_PAIR}
FROM_SAFETENSORS: dict[str, DType] = {
    name: np.dtype(scalar) for scalar, _, name in [*_TYPES, *_NARROW_TYPES] if name
}
TO_SAFETENSORS: dict[DType, str] = {dtype: name for name, dtype in FROM_SAFETENSORS.items()}

# The C API's number for each type that it can convert or take as indices, as in <cuferry/types.h>.
_INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
NUMBER_TYPES: dict[DType, int] = {
    np.dtype(scalar): number
    for number, scalar in enumerate(
        [*_INTEGERS, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
    )
}


def bits_of(dtype: DType) -> int:
    """The bits that one element takes in a file."""
    return NARROW_BITS.get(dtype, 8 * dtype.itemsize)
