import json
import os
import sys
from ctypes.util import find_library
from dataclasses import dataclass, replace
from functools import cache

import llama_cpp
import ollama_server
import pytest
import tiny
from mock_server import MockServer

import dlm
from dlm.cli.app import invoke

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a tiny checkpoint, saved once for each set of arguments."""

    @cache
    def saved(family="llama", **options):
        return str(tiny.save(tmp_path_factory.mktemp("models") / family, family, **options))

    return saved


@pytest.fixture(scope="session")
def model(checkpoint):
    return dlm.load_model(checkpoint())


@pytest.fixture(scope="session")
def smol():
    return dlm.Workbench(dlm.load_model(SMOL, dlm.Runtime(backend="torch", dtype="float32")))


@pytest.fixture(scope="session")
def gpt2():
    return dlm.Workbench(dlm.load_model("openai-community/gpt2", dlm.Runtime(backend="torch")))


@pytest.fixture
def tuned(monkeypatch):
    """A model with other stop tokens, on a device of another capacity."""

    def tune(model, stop_ids=(), **capacity):
        monkeypatch.setattr(model.backend, "capacity", replace(model.backend.capacity, **capacity))
        return replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset(stop_ids)))

    return tune


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code in (0, 3, 4), self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `dlm` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DLM_DATA", raising=False)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            invoke([str(argument) for argument in arguments])
        return Outcome(end.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def refused(cli, tmp_path):
    """Runs `dlm`, asserts that it fails with one line and writes nothing, and returns the line."""

    def run(*arguments):
        before = set(tmp_path.rglob("*"))
        outcome = cli(*arguments)
        assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1), outcome
        assert "DLM_DEBUG" not in outcome.err
        assert set(tmp_path.rglob("*")) == before
        return outcome.err

    return run


@pytest.fixture
def jsonl(tmp_path):
    def write(records, name="pairs.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


@pytest.fixture
def serve(monkeypatch):
    """Starts scripted servers, with retries that do not wait."""
    monkeypatch.setattr("dlm.endpoints.client.FIRST_WAIT", 0)
    servers = []

    def start(respond):
        servers.append(MockServer(respond))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


def require(available, reason):
    if not available:
        assert not os.environ.get("CI"), f"CI must run this test: {reason}"
        pytest.skip(reason)


@pytest.fixture(scope="session")
def llama():
    require(llama_cpp.program("llama-server"), "llama.cpp is not on the PATH or in .tools/llama")
    return llama_cpp


@pytest.fixture(scope="session")
def ollama():
    require(ollama_server.program(), "Ollama is not on the PATH or in .tools/ollama")
    return ollama_server


@pytest.fixture(scope="session")
def mlx_environment():
    """On Linux, MLX needs a real BLAS to run a real model in seconds."""
    if sys.platform != "linux":
        return dict(os.environ)
    require(find_library("openblas"), "MLX on Linux needs OpenBLAS (Debian: libopenblas0-pthread)")
    return os.environ | {"LD_PRELOAD": find_library("openblas")}
