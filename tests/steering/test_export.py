from pathlib import Path

import gguf
import mlx.core as mx
import mlx_lm
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import dlm

SHIFT = np.linspace(-1, 1, 32, dtype=np.float32)


@pytest.fixture
def sweep(cli, checkpoint):
    flags = ["--random", 0, "--kappas", "1", "--n-prompts", 2, "--judge", "none", "--json"]
    return cli("sweep", checkpoint(), *flags, "-o", "sweep.json").json


def foreign(tensors, architecture="controlvector", name="foreign.gguf"):
    writer = gguf.GGUFWriter(name, architecture)
    writer.add_string(f"{architecture}.model_hint", "llama")
    for key, tensor in tensors.items():
        writer.add_tensor(key, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return name


def logprobs(cli, weights, *flags):
    sample = cli("sample", "-m", weights, "--prompt", "Hi", "--max-tokens", 5, "--json", *flags).json
    return [token["logprob"] for token in sample["records"][0]["tokens"]]


def test_an_export_holds_the_recommended_strength_and_steers_the_same(cli, refused, checkpoint, sweep):
    assert (
        "llama-server -m llama.gguf --control-vector 'a b.gguf'\n" in cli("export", "sweep.json", "-o", "a b.gguf").out
    )
    reader, expected = (
        gguf.GGUFReader("a b.gguf"),
        sweep["recommended"]["alpha"] * np.array(sweep["directions"][0]["direction"]),
    )
    assert [(tensor.name, tensor.data.dtype) for tensor in reader.tensors] == [("direction.2", np.float32)]
    assert reader.get_field("controlvector.model_hint").contents() == "llama"
    np.testing.assert_allclose(reader.tensors[0].data, expected, rtol=1e-5)
    cli("export", "a b.gguf", "--kappa", -2 * sweep["recommended"]["kappa"], "-o", "v.safetensors")
    np.testing.assert_allclose(load_file("v.safetensors")["direction.2"], -2 * expected, rtol=1e-4)

    steered = logprobs(cli, checkpoint(), "--steer", "sweep.json")
    assert logprobs(cli, checkpoint(), "--steer", "a b.gguf") == pytest.approx(steered, abs=1e-4)
    summed = logprobs(cli, checkpoint(), "--steer", "sweep.json", "--steer", "a b.gguf", "--steer", "v.safetensors")
    assert summed == pytest.approx(logprobs(cli, checkpoint()), abs=1e-3)
    assert "another model" in refused("sample", "-m", checkpoint(seed=1), "--steer", "a b.gguf")


def test_what_llama_cpp_would_drop_is_refused(cli, refused, checkpoint, sweep):
    cli("sweep", checkpoint(), "--random", 0, "--layer", 0, "--predict", "-o", "first.json")
    assert "layer 0" in refused("export", "first.json", "-o", "v.gguf")
    assert "zero" in refused("export", "sweep.json", "--kappa", 0, "-o", "v.gguf")
    assert "non-finite" in refused("export", "sweep.json", "--kappa", 1e40, "-o", "v.gguf")
    assert "comma" in refused("export", "sweep.json", "-o", "a,b.gguf")
    for tensors, cause in [
        ({"direction.1": SHIFT.astype(np.float16)}, "float32"),
        ({"direction.1": SHIFT, "mean.2": SHIFT}, "mean.2"),
        ({"direction.1": SHIFT[:8]}, "width 8"),
        ({"direction.4": SHIFT}, "no layer 4"),
        ({"direction.1": SHIFT * np.nan}, "non-finite"),
    ]:
        assert cause in refused("sample", "-m", checkpoint(), "--steer", foreign(tensors))
    Path("foreign.gguf").write_bytes(Path("foreign.gguf").read_bytes()[:-40])
    assert "cut short" in refused("export", "foreign.gguf", "-o", "v.gguf")


@pytest.mark.parametrize("architecture", ["controlvector", "steeringvector"])
def test_another_tool_s_layers_are_swept_and_scaled_as_a_whole(cli, checkpoint, architecture):
    name = foreign({"direction.1": SHIFT, "direction.3": 3 * SHIFT[::-1], "direction.9": SHIFT}, architecture)
    sweep = cli(
        "sweep", checkpoint(), "--vector", name, "--kappas", "1", "--n-prompts", 2, "-o", "s.json", "--json"
    ).json
    assert sum(found["share"] for found in sweep["directions"]) == pytest.approx(1)
    cli("export", "s.json", "-o", "v.safetensors")
    exported = load_file("v.safetensors")
    assert sorted(exported) == ["direction.1", "direction.3"]
    np.testing.assert_allclose(exported["direction.3"], 3 * exported["direction.1"][::-1], rtol=1e-4)


def test_easysteer_s_first_direction_is_added_to_the_first_block(cli, refused, checkpoint):
    name = foreign({"direction.0": SHIFT, "direction.1": -2 * SHIFT})
    steered, plain = (transformers.AutoModelForCausalLM.from_pretrained(checkpoint()) for _ in range(2))
    for block, times in zip(plain.model.layers, (1, -2), strict=False):
        block.register_forward_hook(lambda _, __, output, times=times: output + times * torch.tensor(SHIFT))
    with dlm.steer(steered, name):
        torch.testing.assert_close(*(each(torch.tensor([[0, 5, 9]])).logits for each in (steered, plain)))
    assert "--layer, or export to .safetensors" in refused("export", name, "-o", "v.gguf")
    assert cli("export", name, "--layer", 1, "-o", "v.gguf").code == 0
    assert cli("export", name, "-o", "v.safetensors").code == 0
    assert sorted(load_file("v.safetensors")) == ["direction.0", "direction.1"]


def test_the_flat_buffer_starts_at_layer_one():
    assert dlm.llama_cpp_buffer({2: SHIFT}, depth=4).tolist() == [0] * 32 + SHIFT.tolist() + [0] * 32


@pytest.mark.parametrize("family", ["qwen3", "gemma3_text", "olmoe"])
def test_a_user_s_own_model_is_steered_and_left_as_it_was(cli, checkpoint, family):
    name, tokens = foreign({"direction.1": SHIFT}), [[0, 5, 9, 40]]
    on_torch = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(family)).requires_grad_(False)
    on_mlx, _ = mlx_lm.load(checkpoint(family))

    def logits():
        return np.array([on_torch(torch.tensor(tokens)).logits.numpy(), np.array(on_mlx(mx.array(tokens)))])

    before, block_class = logits(), type(on_mlx.layers[1])
    with pytest.raises(KeyError), dlm.steer(on_torch, name), dlm.steer(on_mlx, name):
        steered = logits()
        raise KeyError
    assert np.abs(steered - before).max() > 0.01
    np.testing.assert_allclose(steered[0], steered[1], atol=2e-3)
    assert (logits() == before).all()
    assert (type(on_mlx.layers[1]), len(on_torch.model.layers[1]._forward_hooks)) == (block_class, 0)


@pytest.mark.parametrize(
    ("served", "fraction", "state"),
    [
        ({2: 1}, 1, "applied"),
        ({2: 0.5}, 0.5, "mis-scaled"),
        ({2: -1}, -1, "reversed"),
        ({}, 0, "absent"),
        ({1: 1}, None, "another layer"),
    ],
)
def test_verify_measures_what_was_applied(cli, checkpoint, served, fraction, state):
    flags = [
        part for layer, scale in served.items() for part in ("--steer", foreign({f"direction.{layer}": scale * SHIFT}))
    ]
    cli("sample", "-m", checkpoint(), "--prompt", "Hi", "--max-tokens", 64, *flags, "-o", "s.json")
    meant = foreign({"direction.2": SHIFT}, name="meant.gguf")
    verdict = cli("verify", "s.json", "-m", checkpoint(), "--steer", meant, "--json").json
    assert (verdict["steering"]["state"], "PASS" in verdict["verdict"]) == (state, state == "applied")
    assert fraction is None or verdict["steering"]["applied_fraction"] == pytest.approx(fraction, abs=0.02)
