import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import peft
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file

import dlm
from dlm.checkpoints.adapters import Adapter, LowRank
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.checkpoints.merging import write_merged
from dlm.files.corpora import scale_texts
from dlm.steering.readers.gguf_adapters import gguf_adapter, parse_gguf_adapter

TEXT = "user: " + " ".join(scale_texts())[:400]


@pytest.fixture
def vector(cli, checkpoint):
    def make(weights=None, kappa=0.3):
        cli("sweep", weights or checkpoint(), "--random", 0, "--layer", 1, "--predict", "-o", "random.json")
        assert cli("export", "random.json", "--kappa", kappa, "-o", "v.gguf").code == 0
        return "v.gguf"

    return make


def distributions(module, weights):
    ids = transformers.AutoTokenizer.from_pretrained(weights)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        return module(ids).logits[0].float().log_softmax(-1)


def loaded(weights):
    return transformers.AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32)


def logprobs(cli, weights, *flags):
    sample = cli("sample", "-m", weights, "--prompt", "Hi", "--max-tokens", 6, "--temp", 0, "--json", *flags).json
    return pytest.approx([token["logprob"] for token in sample["records"][0]["tokens"]], abs=2e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_peft_with_the_adapter_is_close_to_exact_steering(cli, checkpoint, vector, family):
    # A random model has few features that are the same for every token, and a wider one has more.
    wider = {"lfm2": {"block_ff_dim": 512}, "granitemoehybrid": {"shared_intermediate_size": 256}}
    weights = checkpoint(family, intermediate_size=256, **wider.get(family, {}))
    done = cli("export", vector(weights), "--as", "lora", "-o", "lora")
    assert done.code == 0, done.err
    module = loaded(weights)
    plain = distributions(module, weights)
    with dlm.steer(module, "v.gguf"):
        exact = distributions(module, weights)
    adapted = distributions(peft.PeftModel.from_pretrained(module, "lora"), weights)
    assert (exact.exp() * (exact - adapted)).sum() < 0.15 * (exact.exp() * (exact - plain)).sum()

    steered = logprobs(cli, weights, "--steer", "lora")
    assert logprobs(cli, "lora").expected == steered
    assert logprobs(cli, weights, "--steer", "lora", "--backend", "mlx").expected == steered
    adapter = dlm.read_steering("lora").adapter
    back, _ = parse_gguf_adapter(dlm.Source("a.gguf", gguf_adapter(adapter, find_checkpoint(weights).config, {})))
    assert back.digest == adapter.digest
    Path("merged").mkdir()
    write_merged(find_checkpoint(weights), adapter, Path("merged"))
    torch.testing.assert_close(distributions(loaded("merged"), weights), adapted, atol=1e-3, rtol=0)


def test_the_peft_folder_is_what_vllm_s_loader_takes(cli, vector):
    """As read in vLLM 0.36: lora/peft_helper.py, lora/utils.py and config/lora.py."""
    printed = cli("export", vector(), "--as", "lora", "-o", "my lora").out
    config, tensors = (
        json.loads(Path("my lora/adapter_config.json").read_text()),
        load_file("my lora/adapter_model.safetensors"),
    )
    assert (config["r"], config["lora_alpha"], config["bias"], config.get("modules_to_save")) == (1, 1, "none", None)
    assert set(tensors) == {f"base_model.model.{m}.lora_{x}.weight" for m in config["target_modules"] for x in "AB"}
    assert {name.rpartition(".")[2] for name in config["target_modules"]} == {"down_proj"}
    assert "--lora-modules 'my-lora=my lora'" in printed
    assert "--steer 'my lora'" in printed


def test_a_gguf_adapter_has_llama_cpp_s_names_and_keeps_an_edited_modelfile(cli, vector):
    cli("export", vector(), "--as", "lora", "-o", "a.gguf")
    reader = gguf.GGUFReader("a.gguf")
    assert [reader.get_field(name).contents() for name in ("general.type", "general.architecture")] == [
        "adapter",
        "llama",
    ]
    assert reader.tensors[0].name == "blk.1.ffn_down.weight.lora_a"
    assert "ADAPTER ./a.gguf" in Path("a.Modelfile").read_text()
    Path("a.Modelfile").write_text("FROM mine")
    cli("export", "v.gguf", "--as", "lora", "-o", "a.gguf")
    assert Path("a.Modelfile").read_text() == "FROM mine"


def test_merging_into_16_bits_keeps_a_change_of_less_than_half_a_step(checkpoint, tmp_path):
    base = find_checkpoint(checkpoint(dtype=torch.bfloat16, intermediate_size=512))
    name, change = "model.layers.1.mlp.down_proj", LowRank(np.full((1, 512), 1e-4, "f4"), np.ones((32, 1), "f4"))
    write_merged(base, Adapter({name: change}), tmp_path)
    before, after = (load_file(folder / "model.safetensors")[f"{name}.weight"] for folder in (base.folder, tmp_path))
    assert after.dtype == torch.bfloat16
    assert (after.float() - before.float()).mean() == pytest.approx(1e-4, rel=0.05)


def test_sharded_weights_become_an_ordinary_checkpoint(cli, checkpoint, vector):
    shutil.copytree(checkpoint(), "base", ignore=shutil.ignore_patterns("*.safetensors"))
    loaded(checkpoint()).save_pretrained("base", max_shard_size="60KB")
    for _ in range(2):
        assert cli("export", vector("base"), "--as", "weights", "-o", "merged").code == 0
    cli("export", "v.gguf", "--as", "lora", "-o", "lora")
    assert len(list(Path("merged").glob("*.safetensors"))) > 2
    assert logprobs(cli, "merged").expected == logprobs(cli, "base", "--steer", "lora")


@pytest.mark.parametrize(("kappa", "state"), [(0.3, "applied"), (0.15, "mis-scaled"), (0, "absent")])
def test_verify_measures_how_much_of_an_adapter_was_applied(cli, checkpoint, vector, kappa, state):
    vector()
    cli("export", "random.json", "--kappa", 0.3, "--as", "lora", "-o", "a.gguf")
    flags = ["-m", checkpoint(), "--steer", "a.gguf"]
    cli("sample", *flags, "--kappa", kappa, "--prompt", "Hi", "--max-tokens", 64, "-o", "s.json")
    verdict = cli("verify", "s.json", *flags, "--json").json
    assert (verdict["steering"]["state"], verdict["verdict"]) == (state, "PASS" if state == "applied" else "FAIL")
    assert verdict["steering"]["applied_fraction"] == pytest.approx(kappa / 0.3, abs=0.02)
    assert f"adapter is {state}" in verdict["findings"][0]


@pytest.mark.parametrize(
    "options", [{"use_rslora": True}, {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 1}}]
)
def test_someone_else_s_adapter_loads_with_its_base(cli, checkpoint, options):
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules="all-linear", init_lora_weights=False, **options)
    tuned = peft.get_peft_model(loaded(checkpoint()), config)
    tuned.save_pretrained("tuned")
    shutil.copytree(checkpoint(), "merged")
    tuned.merge_and_unload().save_pretrained("merged")
    assert logprobs(cli, "tuned").expected == logprobs(cli, "merged")
    assert logprobs(cli, "tuned").expected != logprobs(cli, checkpoint())


def test_what_cannot_be_exported_or_applied_is_refused(cli, refused, checkpoint, vector, monkeypatch):
    export = ["export", vector(), "--as"]
    assert "another model" in refused(*export, "lora", "-m", checkpoint(seed=1), "-o", "out")
    shutil.copytree(checkpoint(), "quantised")
    config = json.loads(Path("quantised/config.json").read_text())
    Path("quantised/config.json").write_text(json.dumps(config | {"quantization": {"bits": 4}}))
    assert "is quantised" in refused(*export, "weights", "-m", "quantised", "-o", "out")
    assert "holds other files" in refused(*export, "weights", "-o", "quantised")
    assert cli(*export, "weights", "-o", "out.gguf").code == 2

    cli(*export, "lora", "-o", "lora")
    assert "another model" in refused("sample", "-m", checkpoint(seed=1), "--steer", "lora")
    assert "no vector" in refused("sweep", checkpoint(), "--vector", "lora")
    Path("lora/adapter_config.json").touch()
    assert "was changed after" in refused(*export, "lora", "-o", "lora")
    Path("lora/notes.txt").write_text("mine")
    assert "notes.txt" in refused(*export, "lora", "-o", "lora")
    peft.get_peft_model(loaded(checkpoint()), peft.LoraConfig(use_dora=True)).save_pretrained("dora")
    assert "use_dora" in refused("sample", "-m", "dora")

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("safetensors.torch.save_file", full)
    assert "Free some space" in refused(*export, "weights", "-o", "out")
    monkeypatch.setattr("dlm.steering.adapting.GOOD", 0)
    monkeypatch.setattr("dlm.steering.adapting.FAITHFUL", 1e-6)
    assert "the best leaves" in refused(*export, "lora", "-o", "out")


def test_a_doubtful_strength_is_not_shipped_in_silence(cli, checkpoint):
    flags = ["--random", 0, "--kappas", "1", "--n-prompts", 2, "--judge", "none", "--json"]
    sweep = cli("sweep", checkpoint(), *flags).json
    sweep["recommended"]["holds_on_long_replies"], sweep["thinking"] = False, True
    Path("sweep.json").write_text(json.dumps(sweep))
    warned = cli("export", "sweep.json", "-o", "v.gguf").err
    assert "Long replies broke down" in warned
    assert "thoughts" in warned
