"""Long local work survives an interruption, and says how far it has come."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dlm.cli.progress import Meter
from dlm.files.journal import Journal


@pytest.fixture
def sample(checkpoint, jsonl):
    prompts = jsonl([f"Tell me thing {number % 550}." for number in range(600)], "prompts.jsonl")
    return ["sample", "-m", checkpoint(ascii_only=True), "--prompts", prompts, "--max-tokens", 6]


def interrupted(cli, monkeypatch, arguments, after):
    """Stops a command once that many replies are kept. Returns a list that grows with each one kept from then on."""
    kept, put = [], Journal.put

    def counting(*given):
        put(*given)
        kept.append(given)
        if len(kept) == after and not stopped:
            raise KeyboardInterrupt

    stopped = False
    monkeypatch.setattr(Journal, "put", counting)
    assert cli(*arguments).code == 130
    stopped = True
    kept.clear()
    return kept


def tokens_of(path):
    return [[token["id"] for token in record["tokens"]] for record in json.loads(Path(path).read_bytes())["records"]]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_sample_goes_on_after_a_signal(cli, sample, tmp_path, sent):
    sample = [*sample, "--max-tokens", 24]
    run = subprocess.Popen([sys.executable, "-m", "dlm", *map(str, sample), "-o", "out.json"])
    while run.poll() is None and not any(path.stat().st_size > 9999 for path in tmp_path.glob("*.partial.jsonl")):
        time.sleep(0.01)
    run.send_signal(sent)
    assert run.wait(60) in (130, -9)
    assert "Continuing from the" in cli(*sample, "-o", "out.json").err
    assert not list(tmp_path.glob("*.partial.jsonl"))
    cli(*sample, "-o", "unbroken.json")
    assert tokens_of("out.json") == tokens_of("unbroken.json")


def test_only_the_rest_is_sampled_and_only_for_the_same_run(cli, sample, monkeypatch):
    kept = interrupted(cli, monkeypatch, sample, after=60)
    assert "Continuing" not in cli(*sample, "--seed", 1).err
    kept.clear()
    assert "from the 60 replies" in cli(*sample).err
    assert len(kept) == 540


def test_nothing_is_reused_once_the_model_s_settings_change(cli, sample, monkeypatch):
    folder = Path(shutil.copytree(sample[2], "model"))
    kept = interrupted(cli, monkeypatch, [*sample, "-m", folder], after=60)
    (folder / "generation_config.json").write_text('{"eos_token_id": 7}')
    assert "Continuing" not in cli(*sample, "-m", folder).err
    assert len(kept) == 600


@pytest.mark.parametrize("after", [25, 700])
def test_a_verification_goes_on_and_gives_the_same_verdict(cli, sample, checkpoint, monkeypatch, after):
    cli(*sample, "-o", "s.json")
    verify = ["verify", "s.json", "-m", sample[2], "--suspect", checkpoint(ascii_only=True, seed=1), "--json"]
    unbroken = cli(*verify).json
    kept = interrupted(cli, monkeypatch, verify, after)
    resumed = cli(*verify).json
    assert len(kept) == 2 * 600 - after
    assert (resumed["verdict"], resumed["n_compared"]) == (unbroken["verdict"], unbroken["n_compared"])
    assert resumed["log_odds"] == pytest.approx(unbroken["log_odds"], rel=1e-2)
    assert not list(Path().rglob("*.partial.jsonl"))


def test_a_sample_to_a_pipe_leaves_nothing_behind(cli, checkpoint):
    assert cli("sample", "-m", checkpoint(), "--max-tokens", 2, "-o", "-").json["records"]
    assert list(Path().iterdir()) == []


def test_the_time_left_counts_only_this_run_s_work():
    lines, clock = [], iter([0, 1, 10, 20, 30])
    meter = Meter(lambda line, share: lines.append(line), lambda: next(clock))
    for report in ((10_000, 20_000), (10_000, 20_000), (10_000, 20_000, 0.51), (12_000, 20_000), (1, 5)):
        meter("Sampling", *report)
    assert lines[1:] == [
        "Sampling: 10,000 of 20,000, 50%",
        "Sampling: 10,000 of 20,000, 51%, 0:08:10 left",
        "Sampling: 12,000 of 20,000, 60%, 0:01:20 left",
        "Sampling: 1 of 5, 20%",
    ]


def test_off_a_terminal_progress_is_plain_lines(cli, sample, monkeypatch):
    assert cli(*sample).err.count("Sampling") <= 1
    monkeypatch.setattr("dlm.cli.progress.SECONDS_BETWEEN_LINES", 0)
    errors = cli(*sample).err
    assert "\nSampling: 600 of 600" in errors
    assert not set(errors) & set("\r\x1b")
