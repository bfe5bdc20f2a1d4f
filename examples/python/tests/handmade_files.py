"""Safetensors files that are put together without the module."""

import json


def file_of(header, data=8):
    """The header is text or an object, and the data is bytes or a number of zeros."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data)


def field(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}
