import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import dlm
from dlm.steering.boundary import nll_boundary

QUICK = ["--max-tokens", 8, "--n-prompts", 3, "--judge", "none", "--json"]


@pytest.fixture
def vector(cli, checkpoint):
    np.savez("s.npz", chosen=np.ones((1, 32)), rejected=np.zeros((1, 32)))
    cli("extract", "--states", "s.npz", "-o", "bare.json")
    return "bare.json"


def test_a_fine_sweep_has_every_key_and_brackets_its_boundary(cli, checkpoint):
    sweep = cli("sweep", checkpoint(), "--fine", "--random", 0, "--temp", 0.3, *QUICK).json
    assert {"tag", "model_type", "d", "layer", "sigma_med", "full_norm", "kappa_tau3"} <= set(sweep)
    assert sweep["scale_clean"] == pytest.approx(sweep["sigma_med"] * 32**0.5)
    kappas, nll = (np.array([point[key] for point in sweep["curve"]]) for key in ("kappa", "nll"))
    assert sweep["kappa_tau2"] == pytest.approx(nll_boundary(kappas, nll, 2))
    above = np.searchsorted(kappas, sweep["kappa_tau2"])
    assert kappas[above] / kappas[above - 1] < 1.052
    assert 0 < sweep["recommended"]["kappa"] < sweep["budget"]["kappa"] <= sweep["kappa_tau2"]
    for strength in (*sweep["curve"], sweep["budget"], sweep["recommended"]):
        assert strength["alpha"] == pytest.approx(strength["kappa"] * sweep["scale_clean"])
    assert json.loads(Path("data/llama_n3_rnd0.sweep.json").read_text()) == sweep


def test_the_range_extends_to_its_limit_when_nothing_crosses(cli, checkpoint):
    sweep = cli("sweep", checkpoint(initializer_range=0.01), "--random", 0, "--temp", 1, *QUICK).json
    assert (sweep["kappa_tau2"], sweep["kappa_tau2_interval"]) == (None, [None, None])
    assert (sweep["budget"]["kappa"], sweep["budget"]["limited_by"]) == (16, "range")


def test_a_seed_fixes_the_run(cli, checkpoint):
    def curve(seed):
        return cli("sweep", checkpoint(), "--random", 1, "--kappas", "0.5", "--seed", seed, *QUICK).json["curve"]

    assert curve(1) == curve(1) != curve(2)


def test_tags():
    variant = dlm.Variant(ita=True, alt=True, n_prompts=32, shuffle=2, layerfrac=0.25, negative=True)
    assert variant.tag("org/model", "formal") == "model_formal_ita_alt_n32_shuf2_Lf0.25_neg"
    assert dlm.Variant(random=0).tag("folder/model/", "tone") == "model_rnd0"


def test_predict_generates_nothing_and_negative_stores_the_opposite(cli, checkpoint, vector):
    sweep = cli("sweep", "-m", checkpoint(), "--vector", vector, "--predict", "--negative", "--json").json
    assert (sweep["curve"], sweep["budget"]) == ([], None)
    assert sweep["predicted"]["alpha"] == pytest.approx([0.2 * sweep["scale_clean"], 1.2 * sweep["scale_clean"]])
    assert sweep["directions"][0]["direction"] == pytest.approx([-(32**-0.5)] * 32)


def test_the_summary_of_a_vector_with_nothing_for_the_judge(cli, checkpoint, vector):
    shown = cli("sweep", checkpoint(), "--vector", vector, "--kappas", "1", "--n-prompts", 2, "-o", "out.json").out
    assert shown.startswith("Recommended strength")
    assert all(words in shown for words in ("a reply", "With no judge", "Damage above 1"))
    assert [point["tone"] for point in json.loads(Path("out.json").read_text())["curve"]] == [None, None]


def test_bad_vectors_and_prompts(cli, refused, checkpoint, vector):
    cli("sweep", checkpoint(), "--random", 0, "--predict", "-o", "own.json")
    other = ["sweep", checkpoint(seed=1), "--vector", "own.json", "--predict"]
    assert "--allow-other-model" in refused(*other)
    borrowed = cli(*other, "--allow-other-model", "--json").json
    assert borrowed["directions"][0]["scale_clean"] == borrowed["scale_clean"]
    assert "width 32" in refused("sweep", checkpoint(hidden_size=16), "--vector", vector)
    assert "no direction for layer 1" in refused("sweep", checkpoint(), "--vector", "own.json", "--layer", 1)

    whole = Path("own.json").read_text()
    for text, cause in [
        (whole[:200], "cut short"),
        (whole.replace('"version": 1', '"version": 9'), "newer dlm"),
    ]:
        Path("own.json").write_text(text)
        assert cause in refused("sweep", checkpoint(), "--vector", "own.json")
    Path("long.txt").write_text("Fine.\n" + "x" * 500)
    assert "long.txt, line 2" in refused("sweep", checkpoint(), "--prompts", "long.txt")


@pytest.mark.parametrize("flags", [["--fine", "--predict"], ["--kappas", "a"], ["--temp", "nan"], ["-m", "twice"]])
def test_usage_errors(cli, flags):
    assert cli("sweep", "./none", *flags).code == 2


def test_help_imports_nothing_heavy():
    script = "import sys, dlm.cli.app; print(sorted({'numpy', 'torch', 'pydantic', 'httpx'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_greedy_gpt2_s_budget_lies_before_its_loops(gpt2):
    variant = dlm.Variant(random=0, temperature=0, kappas=(0.3, 0.6, 1.0, 4.0), n_prompts=8, judge="none")
    sweep = dlm.run_sweep(gpt2, variant)
    assert (sweep.kappa_tau2, sweep.budget.limited_by) == (None, "repetition")
    assert sweep.budget.kappa < 1
    assert sweep.curve[-1].repetition > 0.7


def test_tone_steers_a_real_chat_model_away_from_the_trait_and_stays_fluent(smol):
    sweep = dlm.run_sweep(smol, dlm.Variant(negative=True, kappas=(0.4, 1.5), n_prompts=6, max_tokens=24))
    assert sweep.curve[1].tone < sweep.curve[0].tone - 0.1
    assert (sweep.prompted.instruction.count("negative"), sweep.prompted.nll > 0) == (1, True)
    assert sweep.recommended.holds_on_long_replies
    assert sweep.recommended.kappa < sweep.kappa_tau2 < 1.5


def test_kappa_is_the_same_on_a_model_whose_activations_are_a_thousand_times_larger(cli, checkpoint):
    shutil.copytree(checkpoint(), "large")
    writes_to_the_stream = ("embed_tokens.weight", "o_proj.weight", "down_proj.weight")
    weights = load_file(f"{checkpoint()}/model.safetensors")
    scaled = {name: 1000 * w if name.endswith(writes_to_the_stream) else w for name, w in weights.items()}
    save_file(scaled, "large/model.safetensors")
    usual, large = (cli("sweep", m, "--random", 0, "--temp", 0.3, *QUICK).json for m in (checkpoint(), "large"))
    assert large["scale_clean"] == pytest.approx(1000 * usual["scale_clean"], rel=0.01)
    assert large["budget"]["kappa"] == pytest.approx(usual["budget"]["kappa"], rel=0.01)


def test_the_boundary_is_where_transformers_finds_the_surprise_up_by_ln_2(cli, checkpoint):
    weights = checkpoint(initializer_range=0.3)
    Path("prompts.txt").write_text("\n".join(prompts := [f"Thing {n}?" for n in range(24)]))
    flags = ["--random", 0, "--prompts", "prompts.txt", "--n-prompts", 24, "--temp", 1, "--fine", "--judge", "none"]
    sweep = cli("sweep", weights, *flags, "--json").json
    module, tokenizer = (each.from_pretrained(weights) for each in (AutoModelForCausalLM, AutoTokenizer))
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts[:10] * 20]
    ids = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_tensors="pt")["input_ids"]

    @torch.no_grad()
    def surprise(kappa):
        shift = kappa * sweep["scale_clean"] * torch.tensor(sweep["directions"][0]["direction"])
        with module.model.layers[sweep["layer"]].register_forward_hook(lambda _, __, output: output + shift):
            written = module.generate(ids, do_sample=True, top_k=0, max_new_tokens=32, min_new_tokens=32)
        logits = module(written).logits[:, ids.shape[1] - 1 : -1]
        return torch.nn.functional.cross_entropy(logits.transpose(1, 2), written[:, ids.shape[1] :]).item()

    torch.manual_seed(0)
    assert surprise(sweep["kappa_tau2"]) - surprise(0) == pytest.approx(np.log(2), abs=0.1)
