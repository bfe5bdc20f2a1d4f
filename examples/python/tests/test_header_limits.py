"""A header over a limit is refused cheaply, and the headers of real files are within the limits."""

import json
import subprocess
import sys

import numpy as np
import pytest
from handmade_files import field, file_of
from tensors import assert_same, pattern

import cuferry

# The kernel enforces both caps, on top of what the imports have used.
CAPPED_LOAD = """
import math, pathlib, resource, sys, time
import cuferry

mapped = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (300 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time()) + 10,) * 2)
try:
    cuferry.load(sys.argv[1], {})
except ValueError as error:
    print(error)
"""


def long_list():
    return b"[" + b"[]," * 10_000_000 + b"[]]"


def many_keys():
    return b"{" + b",".join(b'"%x":""' % i for i in range(3_000_000)) + b"}"


OVER_A_LIMIT = {
    "dimensions": (lambda: {"x": field(shape=[2**63] * 100_000)}, "limit of 4096 characters"),
    "digits": (lambda: b'{"x":{"shape":[%s]}}' % (b"9" * 10**7), "limit of 4096 characters"),
    "unknown_field": (lambda: b'{"x":{"more":%s}}' % long_list(), "limit of 4096 characters"),
    "header_list": (long_list, "its header is not a JSON object"),
    "many_non_tensors": (many_keys, "tensor '0' lacks"),
    "metadata_list": (lambda: b'{"__metadata__":%s}' % long_list(), "metadata is not a JSON"),
    "metadata_value": (lambda: b'{"__metadata__":{"a":%s}}' % long_list(), "is not a string"),
    "metadata_keys": (lambda: b'{"__metadata__":%s}' % many_keys(), "limit of 250000"),
    "length": (lambda: b"{}".ljust(100_000_001), "the limit is 100000000"),
}


@pytest.mark.parametrize(("header", "message"), OVER_A_LIMIT.values(), ids=OVER_A_LIMIT)
def test_a_costly_header_is_refused_in_little_time_and_memory(path, header, message):
    path.write_bytes(file_of(header(), 0))
    command = [sys.executable, "-c", CAPPED_LOAD, path]
    assert message in subprocess.check_output(command, text=True, timeout=120)
    path.unlink()


def test_large_real_headers_load(cuda, path):
    values = pattern((1,) * 62 + (2, 3))
    tensors = {f"expert.{i}": b"x" for i in range(100_000)} | {"long name " * 1000: values}
    cuferry.save(path, tensors, metadata={"vocabulary": '"word",' * 3_000_000}, sync=False)
    dst = np.zeros_like(values)
    cuferry.load(path, {"long name " * 1000: dst})
    assert_same(dst, values)


@pytest.mark.parametrize("metadata", [None, {}, {"größe": '{"a": [1]}'}])
def test_a_header_may_be_laid_out_in_any_way(cuda, path, metadata):
    header = {"é": field("U8", [8] + [1] * 63) | {"note": {"a": [1]}}, "__metadata__": metadata}
    text = json.dumps(header, indent=8, separators=(" ,", " : ")).replace("\n", "\r\n\t")
    path.write_bytes(file_of(f" {text}\n".encode(), b"12345678"))
    assert cuferry.load(path)["é"].tobytes() == b"12345678"


UNLOADABLE = {
    "elements": (lambda: {"x": np.empty((0, 2**60), "B")}, dict, "'x' has shape"),
    "metadata_keys": (dict, lambda: dict.fromkeys(map(str, range(250_001)), ""), "250000"),
    "length": (dict, lambda: {"a": " " * 100_000_000}, "the limit is 100000000"),
}


@pytest.mark.parametrize(("tensors", "metadata", "message"), UNLOADABLE.values(), ids=UNLOADABLE)
def test_save_refuses_what_load_would(cuda, path, tensors, metadata, message):
    with pytest.raises(ValueError, match=message):
        cuferry.save(path, tensors(), metadata=metadata())
    assert not path.exists()
