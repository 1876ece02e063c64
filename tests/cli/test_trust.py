"""Nothing is unpickled, no model's code runs unasked, and text stays text."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from mock_server import Answer, chat, entry

LOUD = "\x1b]0;title\x07\x1b[31m[bold red]x[/] :smile: \x9b2J <b>y</b>\u202e"


class Marks:
    """Unpickling it leaves a file."""

    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.fixture
def copied(cli, checkpoint):
    def copy(name, **config):
        folder = Path(shutil.copytree(checkpoint(), name))
        settings = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(settings | config))
        return folder

    return copy


def test_pickles_are_refused_wherever_they_stand(refused, checkpoint, copied):
    np.savez("states.npz", chosen=np.array([Marks()]), rejected=np.array([Marks()]))
    assert "not a usable .npz" in refused("extract", "--states", "states.npz")
    Path("vector.pt").write_bytes(pickle.dumps(Marks()))
    assert "vector.pt" in refused("export", "vector.pt", "-o", "v.gguf")

    (copied("judge") / "2_Dense").mkdir()
    shutil.copy("vector.pt", "judge/2_Dense/pytorch_model.bin")
    small = ["sweep", checkpoint(), "--random", 0, "--kappas", 1, "--n-prompts", 2, "--max-tokens", 2]
    assert "is a pickle" in refused(*small, "--judge", "judge")

    (copied("model") / "model.safetensors").unlink()
    shutil.copy("vector.pt", "model/pytorch_model.bin")
    for index in ({}, {"weight_map": {"lm_head.weight": "pytorch_model.bin"}}):
        Path("model/model.safetensors.index.json").write_text(json.dumps(index))
        for arguments in (["sweep", "model"], [*small, "--judge", "model"], ["align", "a", "b", "--encoder", "model"]):
            assert "no safetensors weights" in refused(*arguments)


CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM
Path("ran").touch()
class Config(LlamaConfig):
    model_type = "own"
class Model(LlamaForCausalLM):
    config_class = Config
"""


def test_a_model_s_code_runs_only_when_trusted(cli, refused, checkpoint, copied, monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    for name, kind in (("model", "OwnForCausalLM"), ("classifier", "OwnForSequenceClassification")):
        (copied(name, model_type="own", auto_map=classes, architectures=[kind]) / "own.py").write_text(CODE)
    (copied("encoder") / "own.py").write_text(CODE)
    Path("encoder/modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Model"}]))
    (copied("for_mlx", model_file="own.py") / "own.py").write_text(CODE)

    sample = ["sample", "--prompt", "Hi", "--max-tokens", 1]
    sweep = ["sweep", checkpoint(), "--random", 0, "--kappas", 1, "--n-prompts", 2, "--max-tokens", 2, "--judge"]
    for arguments in (
        [*sample, "-m", "model"],
        [*sample, "-m", "for_mlx", "--backend", "mlx"],
        ["align", "a", "b", "--encoder", "none", "-m", "model"],
        ["align", "a", "b", "--encoder", "model"],
        [*sweep, "classifier"],
        [*sweep, "encoder"],
    ):
        assert "code of its own" in refused(*arguments)
    assert cli(*sample, "-m", "model", "--backend", "torch", "--trust-remote-code").code == 0
    assert Path("ran").exists()


def assert_inert(printed):
    assert not set(printed) & set("\x1b\x07\x9b\u202e")
    assert "[bold red]x[/] :smile:" in printed


def test_a_server_s_text_stays_text(cli, serve):
    server = serve(lambda path, body: chat(LOUD, [entry(LOUD)]))
    for prompts in (["--prompt", "Hi"], []):
        assert_inert(cli("sample", "-m", "name", "--endpoint", server.url, *prompts).out)
    server.respond = lambda path, body: Answer({"error": LOUD}, 403)
    assert_inert(cli("sample", "-m", "name", "--endpoint", server.url, "--prompt", "Hi").err)


def test_a_user_s_text_stays_text(cli, checkpoint, jsonl):
    pairs = jsonl([{"prompt": LOUD, "chosen": "a", "rejected": "b"}])
    assert_inert(cli("extract", pairs, "-m", checkpoint(), "--dry-run").out)
    explained = ["-m", checkpoint(), "--encoder", "none", "--attribute", "saliency"]
    assert_inert(cli("align", "ok", "no", "--prompt", LOUD, *explained, "--raw", "--table").out)
    assert_inert(cli("align", LOUD, "plain", "--encoder", "none").out)
    assert_inert(cli("verify", LOUD, "-m", "./none").err)
    for usage in ([f"--{LOUD}"], [LOUD], ["export", "a", LOUD, "-o", "v.gguf"], ["sweep", "--trait", LOUD]):
        assert not set(cli(*usage).err) & set("\x1b\x07\x9b")
