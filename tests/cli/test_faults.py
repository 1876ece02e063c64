"""A fault never leaves part of an artifact, and never destroys an earlier one."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from mock_server import Answer

EXAMPLES = Path(__file__).parents[1] / "examples"
EARLIER = b"an earlier artifact"


@pytest.fixture
def extract(tmp_path, monkeypatch):
    """The arguments of a quick run that would replace `out.json`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DLM_DATA", raising=False)
    np.savez("states.npz", chosen=np.random.default_rng(0).normal(1, 1, (4, 2000)), rejected=np.zeros((4, 2000)))
    Path("out.json").write_bytes(EARLIER)
    return ["extract", "--states", "states.npz"]


def start(*arguments, prelude="", **options):
    script = f"{prelude}\nfrom dlm.cli.app import main\nmain()"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], **options)


def ended(process):
    _, errors = process.communicate(timeout=120)
    assert "Traceback" not in errors
    return process.returncode, errors


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.parametrize("output", [[], ["-o", "out.json"]])
def test_a_signal_in_the_middle_of_the_write(extract, sent, code, output):
    prelude = f"import os\nos.fsync = lambda file: os.fstat(file).st_size > 99 and os.kill(os.getpid(), {sent.value})"
    assert ended(start(*extract, *output, prelude=prelude))[0] == code
    assert Path("out.json").read_bytes() == EARLIER
    assert [path.name for path in Path().rglob("*.json")] == ["out.json"]
    assert sent == signal.SIGKILL or not [*Path().rglob("*.tmp")]


def test_a_disk_that_fills_up(extract):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    code, errors = ended(start(*extract, "-o", "out.json", preexec_fn=fill))
    assert (code, "cannot write out.json" in errors) == (1, True)
    assert Path("out.json").read_bytes() == EARLIER
    assert {path.name for path in Path().iterdir()} == {"out.json", "states.npz"}


@contextmanager
def unprivileged():
    """Root may write anywhere."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(
    "command",
    [
        ["extract", "--trait", "tone", "-m", "./none"],
        ["sweep", "./none"],
        ["sample", "-m", "./none"],
        ["verify", "none.json", "-m", "./none"],
        ["align", "a", "b", "--encoder", "./none"],
        ["export", "none.json"],
        ["report", "none.json"],
        ["study", "study.toml"],
    ],
    ids=lambda command: command[0],
)
def test_a_read_only_folder_is_noticed_before_any_work(cli, command):
    Path("study.toml").write_text('[[models]]\nid = "./none"')
    Path("locked").mkdir(mode=0o555)
    name = {"export": "v.gguf", "report": "r.html"}.get(command[0], "out")
    assert "cannot write" not in cli(*command, "-o", name).err
    with unprivileged():
        outcome = cli(*command, "-o", f"locked/{name}")
    assert (outcome.code, "Permission denied" in outcome.err, "DLM_DEBUG" in outcome.err) == (1, True, False)
    assert not any(Path("locked").iterdir())


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_quiet_and_the_artifact_whole(extract, flags):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*extract, *flags, "-o", "out.json", stdout=writer)
    os.close(writer)
    assert ended(process) == (1, "")
    assert json.loads(Path("out.json").read_bytes())["n_pairs"] == 4


def test_runs_into_one_folder_each_keep_their_file(extract):
    runs = [start(*extract, "--layer", layer, *output) for layer in range(3) for output in ([], ["-o", "out.json"])]
    assert [ended(run)[0] for run in runs] == [0] * 6
    layers = [json.loads(path.read_bytes())["directions"][0]["layer"] for path in Path("data").iterdir()]
    assert sorted(layers) == [0, 1, 2]
    assert json.loads(Path("out.json").read_bytes())["kind"] == "vector"


def test_a_terminal_that_cannot_show_greek_still_gets_the_summary(cli):
    arguments = ["align", "α β", "α β", "--encoder", "none"]
    assert ended(start(*arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"}))[0] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_a_batch_that_really_runs_out_of_memory_shrinks(checkpoint):
    script = f"""
import dlm, psutil, resource
from dlm.engine.generation import generate
from dlm.engine.request import Request, Sampling

model = dlm.load_model({checkpoint(head_dim=1024)!r}, dlm.Runtime("torch", "cpu"))
requests, sizes = [Request((row, *range(250)), Sampling(2)) for row in range(24)], []
expected, reserve = [generate(model, [each])[0] for each in requests[:2]], model.backend.ops.reserve
model.backend.ops.reserve = lambda slots, like: sizes.append(slots) or reserve(slots, like)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200 * 2**20,) * 2)
assert generate(model, requests)[:2] == expected
assert sizes[0] == 24 * 252 > sizes[-1], sizes
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize(
    ("status", "code", "remedy"), [(401, "GatedRepo", "Accept its terms"), (404, "RepoNotFound", "Check the name")]
)
def test_a_gated_or_missing_model_says_what_to_do(serve, tmp_path, status, code, remedy):
    hub = serve(lambda path, body: Answer({"error": code}, status, {"X-Error-Code": code}))
    environment = {"HF_ENDPOINT": hub.url.removesuffix("/v1"), "HF_HOME": str(tmp_path), "DLM_DATA": str(tmp_path)}
    exit_code, errors = ended(start("sweep", "maker/model", env=environment))
    assert (exit_code, remedy in errors, "hf auth login" in errors, errors.count("\n")) == (1, True, True, 1)


@pytest.mark.parametrize("kind", ["vector", "sweep", "sample", "verdict", "alignment", "study"])
def test_an_artifact_that_is_cut_newer_or_of_another_kind_is_named(refused, kind):
    data, file = (EXAMPLES / f"{kind}.json").read_bytes(), Path("given.json")
    readers = [["report", file, "-o", "r.html"], ["export", file, "-o", "v.gguf"], ["verify", file, "-m", "./none"]]
    for length in np.random.default_rng(0).integers(40, len(data) - 2, 6):
        file.write_bytes(data[:length])
        assert all("is cut short" in refused(*reader) for reader in readers)
    file.write_text(json.dumps(json.loads(data) | {"version": 2}))
    assert all("a newer dlm" in refused(*reader) for reader in readers)
    file.write_bytes(data)
    assert f"of the kind `{kind}`" in refused(*readers[2 if kind in ("vector", "sweep") else 1])
