"""One vector of a real model, exported in each form and run by the real program."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import dlm
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.checkpoints.merging import write_merged
from dlm.checkpoints.modelfile import modelfile
from dlm.checkpoints.peft import peft_files
from dlm.engine.reading import read_logprobs
from dlm.engine.request import Request

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = {"story": "Write a story about a lighthouse."}
CONVERSATION = [
    {"role": "system", "content": 'Be "brief".'},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Describe a harbour."},
]
SCORED_BY = {
    "peft": "import torch, transformers"
    "; model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype='float32')"
    "; logits = model(torch.tensor([ids])).logits[0].tolist()",
    "mlx_lm": "import mlx.core as mx, mlx_lm; model, _ = mlx_lm.load(folder); model.set_dtype(mx.float32)"
    "; logits = model(mx.array([ids]))[0].tolist()",
}


@pytest.fixture(scope="module")
def exported(smol, tmp_path_factory):
    vector = dlm.VectorFile.of(dlm.run_extract(smol, dlm.PairSet(dlm.PairSet.bundled("tone").pairs[:12])))
    path = tmp_path_factory.mktemp("export") / "tone.gguf"
    assert dlm.export_adapter(vector, path, kappa=0.5).fitted.adapter.rank == 1
    return path


@pytest.fixture(scope="module")
def verdict_on(exported):
    referee, doses = dlm.LocalReferee(SMOL), [dlm.read_steering(exported).dose()]

    def judge(url, name, prompts=STORY, **extras):
        endpoint = dlm.connect(url, name)
        endpoint.dialect.extras |= extras
        sample = dlm.sample_endpoint(endpoint, prompts, dlm.SampleSettings(max_tokens=24))
        return dlm.run_verify(dlm.parse_traffic(dlm.Source("served", sample.to_json())), referee, doses=doses)

    return judge


def test_llama_server_applies_it_at_each_request_s_own_scale(llama, exported, verdict_on):
    with llama.serving(SMOL, "F16", "--lora", exported, slots=1) as url:
        for scale, state in ((1, "applied"), (0.5, "mis-scaled"), (0, "absent")):
            verdict = verdict_on(url, "smol", **({} if scale == 1 else {"lora": [{"id": 0, "scale": scale}]}))
            assert (verdict.verdict, verdict.steering.state) == ("PASS" if scale == 1 else "FAIL", state)
            assert verdict.steering.applied_fraction == pytest.approx(scale, abs=0.05)


def test_ollama_applies_it_under_the_model_s_own_template(llama, ollama, smol, exported, verdict_on):
    exported.with_name("SmolLM2-135M-Instruct.gguf").symlink_to(llama.weights(SMOL, "F16"))
    exported.with_name("Plain").write_text(modelfile(smol.model.tokenizer, "./SmolLM2-135M-Instruct.gguf"))
    with ollama.serving({"tone": exported.with_suffix(".Modelfile"), "plain": exported.with_name("Plain")}) as url:
        served, dropped = verdict_on(url, "tone", STORY | {"turns": CONVERSATION}), verdict_on(url, "plain")
    assert (served.verdict, served.gap < 0.02, served.replies.tested) == ("PASS", True, 2)
    assert (dropped.verdict, dropped.steering.state) == ("FAIL", "absent")


@pytest.mark.parametrize("library", SCORED_BY)
def test_another_library_gives_dlm_s_log_probabilities(library, exported, mlx_environment, tmp_path):
    adapter = dlm.read_steering(exported).adapter
    if library == "peft":
        for name, data in peft_files(adapter, SMOL, "llama", {}).items():
            (tmp_path / name).write_bytes(data)
    else:
        write_merged(find_checkpoint(SMOL), adapter, tmp_path)
    model = dlm.load_model(str(tmp_path), dlm.Runtime(backend="torch", dtype="float32"))
    ids = model.tokenizer.encode_text("The harbour was quiet, and the boats were late.")
    script = (
        f"import sys, scipy.special; folder, ids = {str(tmp_path)!r}, {ids}; {SCORED_BY[library]}"
        "; assert 'dlm' not in sys.modules"
        "; print(scipy.special.log_softmax(logits, -1)[range(len(ids) - 1), ids[1:]].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=mlx_environment, cwd=Path(tmp_path))
    assert json.loads(printed) == pytest.approx(read_logprobs(model, [Request(tuple(ids), start=1)])[0], abs=2e-3)
