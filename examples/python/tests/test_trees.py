"""Checkpoints that are more than a flat mapping of tensors."""

import json
import math
from collections import Counter, OrderedDict

import numpy as np
import pytest
import safetensors
from handmade_files import field, file_of
from tensors import assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")

PLAIN_VALUES = {
    "numbers": [0, -(2**100), 0.1, -0.0, 5e-324, math.inf, math.nan, 1 - 2j, True, np.float64(0.3)],
    "texts": ("", 'größe "1"\n', "\udcff"),
    7: {None: None, 1.5: [], "tuple": (), "tensor": {}},
    "ordered": OrderedDict(b=1, a=2),
    "milestones": Counter([30, 80, 80]),
}


@pytest.mark.parametrize("tree", [PLAIN_VALUES, [PLAIN_VALUES], (), None, 3], ids=type)
def test_plain_values_come_back_with_their_types(path, tree):
    cuferry.save(path, tree, sync=False)
    assert repr(cuferry.load(path)) == repr(tree)


def test_a_tree_is_a_plain_safetensors_file(src_memory, path):
    a, b = pattern((3, 4), seed=1), pattern((5,), "i8")
    tree = {"model": {"w": src_memory(a).tensor()}, "state": {0: (src_memory(b).tensor(), 2)}}
    cuferry.save(path, tree, metadata={"run": "7"}, sync=False)
    loaded = cuferry.load(path)
    assert_same(loaded["model"]["w"], a)
    assert_same(loaded["state"][0][0], b)
    assert cuferry.metadata(path) == {"run": "7"}
    with safetensors.safe_open(path, "numpy") as file:
        assert_same(file.get_tensor("state.0.0"), b)
        assert file.metadata()["cuferry.structure.version"] == "1"
        raw_metadata = file.metadata()

    cuferry.save(path, {"flat": a}, metadata=raw_metadata, sync=False)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"run": "7"}


def test_keys_that_spell_one_name_stay_apart(path):
    a, b, c, d, e = (pattern((2,), seed=i) for i in range(5))
    cuferry.save(path, {1: a, "1": b, "x.y": c, "x": {"y": d}, "__metadata__": e}, sync=False)
    loaded = cuferry.load(path)
    filled = {"x": {"y": np.zeros(2, "f4")}, "1": np.zeros(2, "f4"), 1: np.zeros(2, "f4")}
    cuferry.load(path, filled)
    for tree in (loaded, filled):
        for actual, expected in [(tree[1], a), (tree["1"], b), (tree["x"]["y"], d)]:
            assert_same(actual, expected)
    assert_same(loaded["x.y"], c)
    assert_same(loaded["__metadata__"], e)


def test_a_plain_value_is_no_destination(path):
    cuferry.save(path, {"w": pattern((2,)), "step": 5}, sync=False)
    tree = {"w": np.zeros(2, "f4"), "step": 0}
    with pytest.raises(TypeError, match=r"tree\['step'\] is of type int"):
        cuferry.load(path, tree)
    assert not tree["w"].any()


def test_a_load_that_is_not_strict_returns_what_the_file_lacks(dst_memory, path):
    cuferry.save(path, {"a": pattern((4,), seed=1)}, sync=False)
    a, b = dst_memory(pattern((4,))), dst_memory(pattern((4,)))
    tensors = {"b": b.tensor(), "a": a.tensor(), "tied": a.tensor()}
    assert cuferry.load(path, tensors, strict=False) == ["b"]
    assert_same(a.read(), pattern((4,), seed=1))
    assert_same(b.read(), b.initial)


def nested(levels, copies=1):
    tree = 0
    for _ in range(levels):
        tree = [tree] * copies
    return tree


def containing_itself():
    tree = {"a": []}
    tree["a"].append(tree)
    return tree


def test_a_tree_may_be_as_deep_as_the_limit(path):
    cuferry.save(path, nested(64), sync=False)
    assert cuferry.load(path) == nested(64)


UNSTORABLE = {
    "set": (lambda: {"a": [0, {1}]}, TypeError, r"tree\['a'\]\[1\] is of type set"),
    "function": (lambda: {"f": len}, TypeError, "can't be stored"),
    "key": (lambda: {"a": {(1, 2): 0}}, TypeError, r"tree\['a'\] has a key of type tuple"),
    "cycle": (containing_itself, ValueError, r"contains itself: tree\['a'\]\[0\] is tree"),
    "deep": (lambda: nested(65), ValueError, "limit of 64 levels"),
    "shared_lists": (lambda: nested(8, 1000), ValueError, "more values than the limit"),
    "shared_text": (lambda: ["x" * 10**6] * 10**5, ValueError, "limit of 16000000 characters"),
}


@pytest.mark.parametrize("save", [cuferry.save, cuferry.save_async])
@pytest.mark.parametrize(("tree", "error", "message"), UNSTORABLE.values(), ids=UNSTORABLE)
def test_a_tree_that_can_t_be_stored_keeps_the_old_file(path, save, tree, error, message):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        save(path, tree())
    assert path.read_bytes() == b"old"


def write_structure(path, text, version="1"):
    metadata = {"cuferry.structure": text, "cuferry.structure.version": version}
    path.write_bytes(file_of({"__metadata__": metadata, "x": field()}, b"12345678"))


def test_a_file_of_version_one_loads(path):
    write_structure(path, '{"dict":[[3,{"tuple":[{"tensor":"x"},{"float":"fff0000000000000"}]}]]}')
    tensor, number = cuferry.load(path)[3]
    assert (tensor.tobytes(), number) == (b"12345678", -math.inf)


def test_a_newer_structure_is_refused(path):
    write_structure(path, "anything", version="2")
    dst = np.zeros(2, "f4")
    for arguments in ([], [{"x": dst}]):
        with pytest.raises(ValueError, match="has version 2, which is newer"):
            cuferry.load(path, *arguments)
    assert not dst.any()
    assert cuferry.metadata(path) == {}


BAD_STRUCTURES = {
    "not_json": ("[", "Expecting value"),
    "deep": (json.dumps(nested(65)), "limit of 64 levels"),
    "very_deep": ("[" * 100_000, "is not valid"),
    "lost_tensor": ('{"tensor":"y"}', "needs a tensor 'y'"),
    "added_tensor": ("[]", "no place for the file's tensor 'x'"),
    "order": ('{"tensor":"x","order":[1,0]}', "order of the axes"),
    "order_type": ('{"tensor":"x","order":[0.0]}', "malformed kind"),
    "kind": ('{"pickle":""}', "kind 'pickle'"),
    "pair": ('{"dict":[1]}', "not a key and a value"),
    "key": ('{"dict":[[[],1]]}', "a key of a dict"),
    "float": ('{"float":"00"}', "is not valid"),
}


@pytest.mark.parametrize(("text", "message"), BAD_STRUCTURES.values(), ids=BAD_STRUCTURES)
def test_a_malformed_structure_is_refused(path, text, message):
    write_structure(path, text)
    with pytest.raises(ValueError, match=message):
        cuferry.load(path)
