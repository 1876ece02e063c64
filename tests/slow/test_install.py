"""The last commit, installed into clean environments outside the checkout, with and without the extras."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from mock_server import Answer
from packaging.requirements import Requirement

from dlm.alignment.jobs.align import DEFAULT_ENCODER
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.steering.jobs.judges import DEFAULT_JUDGE

ROOT = Path(__file__).parents[2]
GIT_URL = "git+" + ROOT.as_uri().replace("file://", "file://localhost")
MODEL = "distilbert/distilgpt2"
MANIFEST = f'sweep = {{ n_prompts = 2, max_tokens = 4, judge = "none" }}\nmodels = [{{ id = "{MODEL}" }}]'
EVERY_COMMAND = f"""
extract --trait polite --ita -m {MODEL} -o vector.json
sweep {MODEL} --vector vector.json --ita --n-prompts 2 --kappas 0.5 --max-tokens 8 -o sweep.json
export sweep.json --kappa 0.5 -o vector.gguf
export sweep.json --kappa 0.5 -o vector.safetensors
sample -m {MODEL} --steer vector.gguf --max-tokens 4 -o sample.json
verify sample.json -m {MODEL} --steer vector.safetensors -o verdict.json
align "a cold day" "a warm night" -m {MODEL} --attribute saliency -o alignment.json
study study.toml -o study
report . -o report.html
"""


class Environment:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self.programs, self.work = folder / "venv/bin", folder / "my work"
        self.variables = os.environ | {"PIP_CONSTRAINT": str(ROOT / "constraints.txt"), "PIP_QUIET": "1"}
        self.work.mkdir()
        (self.work / "study.toml").write_text(MANIFEST)
        self.run("pip install torch")

    def run(self, line, code=0, **variables):
        program, *arguments = shlex.split(line)
        options = {"cwd": self.work, "env": self.variables | variables, "capture_output": True, "text": True}
        done = subprocess.run([self.programs / program, *arguments], **options)
        assert done.returncode == code, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    def runs_every_command_offline(self, serve):
        for name in (MODEL, DEFAULT_JUDGE, DEFAULT_ENCODER):
            find_checkpoint(name)
        hub = serve(lambda path, body: Answer({}, 404))
        for line in EVERY_COMMAND.strip().splitlines():
            self.run(f"dlm {line}", HF_ENDPOINT=hub.url)
        assert hub.requests == []
        assert "PASS" in json.loads((self.work / "verdict.json").read_bytes())["verdict"]
        assert str(self.programs.parent) in self.run("python -c 'import dlm; print(dlm.__file__)'")

    def runs_the_extras(self, tiny):
        assert '"backend": "mlx"' in self.run(f"dlm sample -m {tiny} --backend mlx --prompt Hi --max-tokens 2 --json")
        cluster = "import distributed, subprocess, sys; c = distributed.LocalCluster(n_workers=1, processes=False, "
        cluster += "protocol='tcp://', host='127.0.0.1', dashboard_address=None); "
        cluster += "subprocess.run([*sys.argv[1:], c.scheduler_address], check=True)"
        self.run(f'python -c "{cluster}" {self.programs}/dlm study study.toml -o on-dask --scheduler')
        assert json.loads((self.work / "on-dask/study.json").read_bytes())["curves"]


def test_from_a_wheel_and_then_each_extra_by_the_command_that_dlm_names(tmp_path, serve, checkpoint):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    user = Environment(tmp_path)
    user.run(f"pip wheel --no-deps --wheel-dir {tmp_path} {tmp_path / 'clone'}")
    user.run(f"pip install {next(tmp_path.glob('*.whl'))}")
    user.runs_every_command_offline(serve)

    assert user.run("dlm --version") == f"dlm {metadata.version('dlm-toolchain')}\n"
    assert "--fine" in user.run("dlm sweep -h")
    assert user.run("dlm", _DLM_COMPLETE="complete_bash", COMP_WORDS="dlm sweep --fi", COMP_CWORD="2") == "--fine\n"
    assert "complete -o default" in user.run("dlm", _DLM_COMPLETE="source_bash")

    needs = ["study study.toml -o on-dask --scheduler tcp://127.0.0.1:1"]
    needs += [f"sample -m {MODEL} --backend mlx"] * (sys.platform == "linux")
    for line in needs:
        user.run(re.search("Run `(.*)`", user.run(f"dlm {line}", code=1))[1])
    user.runs_the_extras(checkpoint())


def test_from_a_git_url_and_then_with_the_extras(tmp_path, serve, checkpoint):
    user = Environment(tmp_path)
    user.run(f"pip install {GIT_URL}")
    user.runs_every_command_offline(serve)
    user.run(f"pip install 'dlm-toolchain[cluster,mlx] @ {GIT_URL}'")
    user.runs_the_extras(checkpoint())


@pytest.mark.parametrize(
    ("system", "machine", "expected"),
    [("darwin", "arm64", {"mlx", "mlx-lm"}), ("darwin", "x86_64", set()), ("linux", "aarch64", set())],
)
def test_mlx_comes_unasked_on_apple_silicon_alone(system, machine, expected):
    platform = {"sys_platform": system, "platform_machine": machine, "extra": ""}
    required = map(Requirement, metadata.requires("dlm-toolchain"))
    assert {each.name for each in required if each.marker and each.marker.evaluate(platform)} == expected
