"""Where networks run, in what dtype, and whether they fit."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import dlm
from dlm.alignment.jobs.align import word_encoder
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.engine.generation import generate
from dlm.engine.hardware import Hardware, host_memory
from dlm.engine.reading import read_logprobs
from dlm.engine.request import Request, Sampling
from dlm.engine.torch.loading import find_hardware
from dlm.engine.torch.prepacking import Joined, PrepackedLinear
from dlm.steering.jobs import judges
from dlm.steering.judge import Transcript

TEXT = Request((0, 5, 9, 40, 41, 7, 7, 90, 13), start=1)
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@pytest.fixture
def memory(monkeypatch):
    def limit(size):
        for backend in ("torch.loading", "mlx.backend"):
            monkeypatch.setattr(f"dlm.engine.{backend}.host_memory", lambda: int(size))

    return limit


def edited(folder, copy, change):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text())
    change(config)
    (copy / "config.json").write_text(json.dumps(config))
    return str(copy)


def test_bfloat16_is_chosen_only_where_it_is_native_and_the_checkpoint_s_own(checkpoint):
    narrow, wide = (find_checkpoint(checkpoint(dtype=dtype)) for dtype in (torch.bfloat16, torch.float32))
    native, emulated = (Hardware("cpu", 2**33, frozenset(fast)) for fast in (["bfloat16"], []))
    assert [native.dtype_for(narrow), native.dtype_for(wide)] == ["bfloat16", "float32"]
    assert emulated.dtype_for(narrow) == "float32"
    assert replace(emulated, memory=2**17).dtype_for(narrow) == "bfloat16"


def test_the_dtype_is_the_tensors_own_whatever_the_config_says(checkpoint, tmp_path):
    folder = edited(checkpoint("qwen3_5", dtype=torch.bfloat16), tmp_path / "copy", lambda config: config.pop("dtype"))
    found, size = find_checkpoint(folder), Path(folder, "model.safetensors").stat().st_size
    assert found.stored_dtype == "bfloat16"
    assert 1.8 * size < find_hardware("cpu").weight_bytes(found, "float32") < 2 * size
    on_torch, on_mlx = (dlm.load_model(folder, dlm.Runtime(name, dtype="float32")) for name in ("torch", "mlx"))
    np.testing.assert_allclose(read_logprobs(on_mlx, [TEXT]), read_logprobs(on_torch, [TEXT]), atol=2e-3)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_float32_that_does_not_fit_is_computed_from_16_bit_weights(checkpoint, memory, backend):
    folder, runtime = checkpoint("gemma3_text", dtype=torch.bfloat16), dlm.Runtime(backend, dtype="float32")
    expected = read_logprobs(dlm.load_model(folder, runtime), [TEXT])
    memory(2 * Path(folder, "model.safetensors").stat().st_size)
    model = dlm.load_model(folder, runtime)
    weights = stored_matrix(model)
    assert "bfloat16" in str(weights.dtype)
    np.testing.assert_allclose(read_logprobs(model, [TEXT]), expected, atol=1e-4)


def stored_matrix(model):
    layer = model.backend.module.model.layers[0].mlp.up_proj
    return layer.parametrizations.weight.original if model.identity.backend == "torch" else layer.weight


def test_a_model_that_overflows_float16_and_does_not_fit_in_float32_is_verified(cli, checkpoint, memory, tmp_path):
    folder = Path(edited(checkpoint(dtype=torch.bfloat16, ascii_only=True), tmp_path / "large", lambda config: None))
    weights = load_file(folder / "model.safetensors")
    for name in weights:
        weights[name] = weights[name] * (2**20 if name.endswith(("embed_tokens.weight", "o_proj.weight")) else 1)
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(dlm.DlmError, match="non-finite"):
        dlm.load_model(str(folder), dlm.Runtime(dtype="float16"))
    cli("sample", "-m", folder, "--max-tokens", 8, "-o", "s.json")
    memory(2 * (folder / "model.safetensors").stat().st_size)
    verdict = cli("verify", "s.json", "-m", folder, "--json").json
    assert (verdict["verdict"], verdict["noise_source"]) == ("PASS", "bfloat16 against float32")


def test_fp8_weights_count_at_the_size_that_loading_gives_them(checkpoint, memory, tmp_path):
    scheme = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [16, 16]}
    folder = edited(checkpoint(), tmp_path / "fp8", lambda config: config.update(quantization_config=scheme))
    weights = load_file(f"{folder}/model.safetensors")
    for name in [name for name in weights if name.endswith("proj.weight")]:
        weights[f"{name}_scale_inv"] = torch.ones([size // 16 for size in weights[name].shape])
        weights[name] = weights[name].to(torch.float8_e4m3fn)
    save_file(weights, f"{folder}/model.safetensors")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    in_memory = sum(weight.nbytes for weight in loaded.parameters())
    assert find_hardware("cpu").weight_bytes(find_checkpoint(folder), "bfloat16") == pytest.approx(in_memory, rel=0.01)
    assert np.isfinite(read_logprobs(dlm.load_model(folder, dlm.Runtime("torch")), [TEXT])).all()
    memory(0.9 * in_memory)
    with pytest.raises(dlm.DlmError, match="quantised weights have no kernels here"):
        dlm.load_model(folder, dlm.Runtime("torch"))


def test_mxfp4_holds_two_weights_in_a_byte(checkpoint, tmp_path):
    folder = edited(checkpoint(), tmp_path / "mxfp4", lambda config: None)
    save_file({"experts.down_proj_blocks": torch.zeros(4, 8, 16, dtype=torch.uint8)}, f"{folder}/model.safetensors")
    without_kernels, found = find_hardware("cpu"), find_checkpoint(folder)
    assert without_kernels.weight_bytes(found, "bfloat16") == 4 * 512
    assert replace(without_kernels, widened_formats=frozenset()).weight_bytes(found, "bfloat16") == 512


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/\n", {"memory.max": "1000\n"}, 1000),
        ("0::/job/step\n", {"job/memory.max": "2000\n", "job/step/memory.max": "max\n"}, 2000),
        ("4:cpu:/docker/a\n3:memory:/docker/a\n", {"memory/memory.limit_in_bytes": "3000\n"}, 3000),
        ("0::/\n", {"memory.max": "max\n"}, None),
    ],
)
def test_a_container_s_limit_is_the_memory(tmp_path, groups, limits, expected):
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host_memory(tmp_path) == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize("judge", [MINILM, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"])
def test_the_device_and_the_dtype_reach_a_judge(model, judge):
    def score(runtime):
        trait = dlm.PairSet([dlm.Pair(chosen="Lovely.", rejected="Dire.")]).trait
        judges.make_judge(judge, trait, replace(model, runtime=runtime)).score([Transcript(["Well?"], ["Fine."])])

    with pytest.raises(dlm.DlmError, match="cannot use the device cuda:99"):
        score(dlm.Runtime(device="cuda:99"))
    score(dlm.Runtime(device="cpu", dtype="bfloat16"))
    load = judges._encoder if judge == MINILM else judges._classifier
    assert next(load(find_checkpoint(judge), "cpu", "bfloat16").module.parameters()).dtype == torch.bfloat16


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_dtype_reaches_the_word_encoder(cli, dtype):
    assert cli("align", "a cat", "un chat", "--encoder", MINILM, "--dtype", dtype, "--json").json["word_links"]
    assert vars(word_encoder(MINILM, None, dtype))["_loaded"][0].encoder.layer[0].output.dense.weight.dtype == getattr(
        torch, dtype
    )


@pytest.mark.parametrize(
    ("stored", "size"), [(torch.bfloat16, 0.02), (torch.bfloat16, 1e-6), (torch.bfloat16, 1e6), (torch.float32, 0.02)]
)
def test_prepacking_keeps_the_precision_of_float32_for_any_weights(stored, size):
    torch.manual_seed(0)
    weight, bias, inputs = (
        (size * torch.randn(33_000, 64)).to(stored),
        size * torch.randn(33_000),
        torch.randn(5, 1, 64),
    )
    exact = inputs.double() @ weight.double().T + bias
    assert (PrepackedLinear(weight, bias, torch.float32)(inputs) - exact).norm() < 5e-7 * exact.norm()


def test_joined_layers_never_hand_out_the_product_of_another_input():
    layers, (first, second) = [torch.nn.Linear(8, size) for size in (4, 6)], torch.randn(2, 3, 8)
    with torch.no_grad():
        joined = Joined(layers, torch.float32)
        for index, inputs in [(0, first), (1, second), (0, second), (0, second), (1, first)]:
            torch.testing.assert_close(joined.part(index, inputs), layers[index](inputs))


def test_bfloat16_stays_within_its_own_rounding(checkpoint):
    model = dlm.load_model(checkpoint(), dlm.Runtime(backend="torch", dtype="bfloat16"))
    [reply] = generate(model, [Request(TEXT.tokens, Sampling(12, 0, alternatives=1))])

    def plain(dtype):
        module = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(), dtype=dtype)
        logits = module(torch.tensor([[*TEXT.tokens, *reply.tokens]])).logits[0, len(TEXT.tokens) - 1 : -1]
        return logits.detach().float().log_softmax(-1)[range(len(reply.tokens)), reply.tokens].numpy()

    exact = plain(torch.float32)
    assert model.packs
    assert np.abs(reply.logprobs - exact).mean() <= 2 * np.abs(plain(torch.bfloat16) - exact).mean()
