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

# The key is (code, bits, lanes).
FROM_DLPACK: dict[tuple[int, int, int], DType] = {
    (code, 8 * np.dtype(scalar).itemsize, 1): np.dtype(scalar) for scalar, code, _ in _TYPES
}
FROM_SAFETENSORS: dict[str, DType] = {name: np.dtype(scalar) for scalar, _, name in _TYPES if name}
TO_SAFETENSORS: dict[DType, str] = {dtype: name for name, dtype in FROM_SAFETENSORS.items()}
