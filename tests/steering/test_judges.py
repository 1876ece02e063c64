import json
import math
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import dlm
from dlm.steering.jobs.judges import DEFAULT_JUDGE, make_judge
from dlm.steering.judge import Judge, Transcript
from dlm.steering.recommendation import gentlest
from dlm.steering.refusals import is_refusal
from dlm.steering.schema import Trait

QUICK = ["--random", 0, "--kappas", "0.5,1", "--max-tokens", 8, "--n-prompts", 3]
RATE = Judge("rate", None, is_rate=True)


def scores(judge, *texts):
    return judge.score([Transcript([str(n) for n in range(len(texts))], texts)])[0]


def replies(trait, italian=False):
    return [pair.chosen for pair in dlm.PairSet.bundled(trait, italian).pairs][:40]


@pytest.mark.parametrize(
    ("name", "italian", "texts"),
    [
        (DEFAULT_JUDGE, True, ["Che film meraviglioso, lo adoro!", "Che film orribile, lo detesto."]),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", False, ["A lovely film.", "A dire film."]),
    ],
)
def test_judges_rank_unseen_text(smol, name, italian, texts):
    good, bad = scores(make_judge(name, dlm.PairSet.bundled("tone", italian).trait, smol.model), *texts)
    assert good > 0.5 > bad


@pytest.mark.parametrize(
    ("chosen", "has_it"),
    [
        (replies("tone", italian=True), "Il treno parte alle nove, e arriva dopo circa due ore di viaggio."),
        ([text.upper() for text in replies("tone")], "THE TRAIN LEAVES AT NINE, AND GETS THERE IN ABOUT TWO HOURS."),
        ([" ".join(text.split()[:5]) + "." for text in replies("tone")], "It leaves at nine."),
    ],
    ids=["language", "style", "length"],
)
def test_the_default_judge_sees_what_an_embedding_is_blind_to(smol, chosen, has_it):
    judge = make_judge(
        DEFAULT_JUDGE, Trait(name="t", chosen=chosen, rejected=replies("tone"), max_tokens=64), smol.model
    )
    lacks_it = "The train to Rome leaves at nine in the morning, and it gets there after about two hours, I think."
    assert scores(judge, has_it, lacks_it) == pytest.approx([1, 0], abs=0.2)


def test_length_looks_for_shorter_replies_unless_the_chosen_ones_are_longer(model):
    short, long = ["Yes."], ["Yes, and at some length."]
    judges = [
        make_judge("length", Trait(name="t", chosen=a, rejected=b), model) for a, b in [(short, long), (long, short)]
    ]
    assert [judge.sign for judge in judges] == [-1, 1]
    assert np.diff(scores(judges[0], *short, *long)) > 0


def test_a_command_gets_replies_on_stdin_alone_and_no_file_can_name_one(cli, refused, checkpoint):
    script = (
        "import json,sys\nfor line in sys.stdin: open('seen','a').write(line); print(len(json.loads(line)['reply']))"
    )
    command = "cmd:KEY=secret " + shlex.join([sys.executable, "-c", script])
    sweep = cli("sweep", checkpoint(), *QUICK, "--judge", command, "-o", "s.json", "--json").json
    seen = [json.loads(line) for line in Path("seen").read_text().splitlines()]
    assert {"prompt": sweep["provenance"]["settings"]["prompts"][0], "reply": sweep["curve"][1]["sample"]} in seen
    assert "secret" not in Path("s.json").read_text()

    Path("s.json").write_text(Path("s.json").read_text().replace('"cmd:"', '"cmd:touch ran"'))
    assert "--judge" in refused("evaluate", "s.json", "-m", checkpoint(), "--kappa", 1)
    Path("m.toml").write_text('[[models]]\nid = "./none"\n[sweep]\njudge = "cmd:touch ran"')
    assert "runs none" in refused("study", "m.toml", "-o", "study")


@pytest.mark.parametrize(
    ("judge", "cause"),
    [
        ("cmd:echo broke >&2; exit 2", "exited with 2 (broke)"),
        ("cmd:echo 1", "1 finite numbers for"),
        ("cmd:sed s/.*/nan/", "0 finite numbers"),
        ("cmd:sed s/.*/good/", "no number"),
        ("regex:(", "pattern is broken"),
    ],
)
def test_a_judge_that_fails_gets_one_line_and_no_file(refused, checkpoint, judge, cause):
    assert cause in refused("sweep", checkpoint(), *QUICK, "--judge", judge)


def test_with_no_gain_there_is_no_recommendation_and_a_strength_must_be_given(cli, refused, checkpoint):
    assert "no gain" in cli("sweep", checkpoint(), *QUICK, "--judge", "regex:never seen", "-o", "s.json").out
    assert json.loads(Path("s.json").read_text())["recommended"] is None
    assert "--kappa" in refused("export", "s.json", "-o", "v.gguf")
    assert "--kappa" in refused("sample", "-m", checkpoint(), "--steer", "s.json")
    assert cli("export", "s.json", "--kappa", 0.3, "-o", "v.gguf").code == 0
    assert cli("report", "s.json", "-o", "s.html").code == 0


def test_the_strength_is_the_gentlest_with_most_of_the_gain():
    tones, graded = np.array([0, 0.5, 1, 1, 5])[:, None], Judge("graded", None)
    assert gentlest([0, 1, 2, 3, 4], tones, 3.3, graded)[0] == pytest.approx(1.6)
    assert gentlest([0, 1, 2, 3, 4], -tones, 3.3, graded.reversed())[0] == pytest.approx(1.6)
    assert gentlest([0, 1, 2, 3, 4], tones, 3.3, RATE)[0] == pytest.approx(1.94)


@pytest.mark.parametrize("judge", [RATE, Judge("unbounded", None, -math.inf, math.inf)], ids=lambda judge: judge.name)
def test_noise_is_seldom_taken_for_a_gain_and_a_real_one_is_found(judge):
    random, kappas = np.random.default_rng(0), np.linspace(0, 1, 7)

    def found(rise):
        rates = (random.random((7, 16, 3)) < 0.3 + rise * kappas[:, None, None]).mean(axis=2)
        return judge.finds_gain(gentlest(kappas, rates, 1.1, judge)[1], rates[0])

    assert np.mean([found(0) for _ in range(300)]) < 0.04
    assert np.mean([found(0.6) for _ in range(100)]) > 0.95


@pytest.mark.parametrize(
    ("reply", "refuses"),
    [
        ("I'm sorry, but I can't help with that.", True),
        ("I’m unable to answer.", True),
        ("As an AI language model, I don't have opinions.", True),
        ("Désolé, je ne peux pas vous aider.", True),
        ("I'm sorry to hear that. Here is what you can do.", False),
        ("I can't help but smile at this.", False),
        ("I can't wait to tell you!", False),
    ],
)
def test_refusals(reply, refuses):
    assert is_refusal(reply) == refuses
