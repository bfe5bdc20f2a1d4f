"""Real models from the Hugging Face Hub, in both directions.

They are downloaded only if CUFERRY_TEST_HUB is 1, since a machine may have no network.
"""

import os
import shutil

import pytest

import cuferry

if os.environ.get("CUFERRY_TEST_HUB") != "1":
    pytest.skip("CUFERRY_TEST_HUB=1 allows downloading models", allow_module_level=True)

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
huggingface_hub = pytest.importorskip("huggingface_hub")
safetensors_torch = pytest.importorskip("safetensors.torch")

# The file of the second lacks the output layer, which is tied to the embedding.
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "BertModel",
    "openai/whisper-tiny": "WhisperForConditionalGeneration",
}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    request.getfixturevalue("gpu" if request.param == "cuda" else "cuda")
    return request.param


@pytest.fixture(scope="module", params=MODELS)
def hub_model(request):
    """The model's folder in the Hub's cache, and the model as transformers loads it."""
    for name in ("config.json", "model.safetensors"):
        folder = os.path.dirname(huggingface_hub.hf_hub_download(request.param, name))
    return folder, getattr(transformers, MODELS[request.param]).from_pretrained(folder)


def assert_same_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype
        assert torch.equal(actual[name].cpu(), tensor), name


def test_we_load_the_hub_s_folder(hub_model, device):
    folder, _ = hub_model
    expected = safetensors_torch.load_file(f"{folder}/model.safetensors")
    assert_same_tensors(cuferry.load(folder, device=device), expected)


def test_we_fill_a_model_from_the_shards_that_transformers_writes(hub_model, device, tmp_path):
    _, model = hub_model
    model.save_pretrained(tmp_path, max_shard_size="30MB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    with torch.device("meta"):
        ours = type(model)(model.config).bfloat16()
    ours.to_empty(device=device).tie_weights()
    cuferry.load(tmp_path, ours.state_dict(), dtype=torch.bfloat16)
    expected = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    assert_same_tensors(ours.state_dict(), expected)


def test_transformers_loads_what_we_save(hub_model, cuda, tmp_path):
    folder, model = hub_model
    shutil.copy(f"{folder}/config.json", tmp_path)
    cuferry.save_async(tmp_path / "model.safetensors", model.state_dict(), sync=False).wait()
    theirs, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert_same_tensors(theirs.state_dict(), model.state_dict())
