"""An index of shards, and the folder of a model."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy
from tensors import assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")

FIRST, SECOND = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))
SHARDS = {"a": FIRST, "größe": SECOND, "c": FIRST}
VALUES = {name: pattern((50, 3), seed=i) for i, name in enumerate(SHARDS)}


def text_of(shards):
    index = {"metadata": {"total_size": 1800}, "weight_map": shards}
    return json.dumps(index, indent=2, ensure_ascii=False)


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for shard in (FIRST, SECOND):
        tensors = {name: VALUES[name] for name in SHARDS if SHARDS[name] == shard}
        safetensors.numpy.save_file(tensors, folder / shard, {"format": "np", "part": shard})
    path = folder / "model.safetensors.index.json"
    path.write_text(text_of(SHARDS), "utf-8")
    return path


def assert_loads(path):
    loaded = cuferry.load(path)
    assert list(loaded) == list(VALUES)
    for name, expected in VALUES.items():
        assert_same(loaded[name], expected)


def assert_refused(path, error, message):
    tensors = {name: np.zeros_like(each) for name, each in VALUES.items()}
    with pytest.raises(error, match=message):
        cuferry.load(path, tensors)
    assert not any(each.any() for each in tensors.values())


def test_an_index_or_its_folder_loads(index, dst_memory):
    assert_loads(index)
    memories = {name: dst_memory(np.zeros_like(each)) for name, each in VALUES.items()}
    cuferry.load(index.parent, {name: each.tensor() for name, each in memories.items()})
    for name, expected in VALUES.items():
        assert_same(memories[name].read(), expected)
    assert cuferry.metadata(index.parent) == {"format": "np"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_windows_saved_loads(index, encoding):
    index.write_text(text_of(SHARDS), encoding, newline="\r\n")
    assert_loads(index)


def test_the_files_may_be_links_as_in_the_hub_s_cache(index, tmp_path):
    for i, file in enumerate(list(index.parent.iterdir())):
        file.rename(tmp_path / str(i))
        file.symlink_to(f"../{i}")
    assert_loads(index.parent)


def test_a_folder_may_hold_one_file_of_any_name(tmp_path):
    cuferry.save(tmp_path / "adapter.safetensors", VALUES, sync=False)
    assert_loads(tmp_path)
    cuferry.save(tmp_path / "other.safetensors", {}, sync=False)
    assert_refused(tmp_path, ValueError, "has both 'adapter.safetensors' and 'other")


def test_a_safetensors_file_may_be_named_as_an_index_is(tmp_path):
    cuferry.save(tmp_path / "weights.json", VALUES, sync=False)
    assert_loads(tmp_path / "weights.json")


def test_tied_destinations_are_compared_across_shards(index):
    tensor = np.zeros_like(VALUES["a"])
    with pytest.raises(ValueError, match="has different values"):
        cuferry.load(index, {"a": tensor, "größe": tensor})


def test_a_missing_shard_is_named(index):
    (index.parent / SECOND).unlink()
    assert_refused(index, FileNotFoundError, f"shard .* is missing: .*{SECOND}")
    index.unlink()
    assert_refused(index.parent, FileNotFoundError, "has shards, but no index")


def test_a_truncated_shard_is_named(index):
    os.truncate(index.parent / SECOND, 300)
    assert_refused(index, ValueError, f"{SECOND}.* has 300 bytes, but its tensors end at")


def test_a_shard_that_is_a_pipe_is_refused(index):
    (index.parent / SECOND).unlink()
    os.mkfifo(index.parent / SECOND)
    assert_refused(index, ValueError, "not a regular file")


@pytest.mark.parametrize("name", ["../outside", "x/../../outside", "{}/outside"])
def test_a_shard_outside_the_folder_is_refused(index, tmp_path, name):
    (index.parent / SECOND).rename(tmp_path / "outside")
    index.write_text(text_of(SHARDS | {"größe": name.format(tmp_path)}), "utf-8")
    assert_refused(index, ValueError, "outside its folder")


BAD_INDEXES = {
    "empty": ("", "not a JSON object"),
    "cut": (text_of(SHARDS)[:-20], "not a valid index"),
    "config": ('{"model_type": "gpt2"}', "has no weight_map"),
    "list": ('{"weight_map": []}', "weight_map is not a JSON object"),
    "number": (text_of({"a": 1}), "shard of tensor 'a' is not a string"),
    "no_name": (text_of({"a": ""}), "not the name of a file"),
    "wrong_shard": (text_of(SHARDS | {"c": SECOND}), f"puts 'c' in '{SECOND}', which lacks it"),
    "long_field": (json.dumps({"metadata": [0] * 10**6}), "limit of 1000000 characters"),
    "many_fields": (json.dumps(dict.fromkeys(range(65))), "limit of 64"),
}


@pytest.mark.parametrize(("text", "message"), BAD_INDEXES.values(), ids=BAD_INDEXES)
def test_a_malformed_index_is_refused(index, text, message):
    index.write_text(text, "utf-8")
    assert_refused(index, ValueError, message)
