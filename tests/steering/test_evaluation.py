import json
from pathlib import Path

import numpy as np
import pytest

import dlm
from dlm.steering.ability import Fact
from dlm.steering.conclusion import Showing, conclude
from dlm.steering.judge import Judge
from dlm.steering.readers.questions import parse_questions
from dlm.steering.schema import Condition, Estimate

MEASURES = ("trait", "damage", "relevance", "tokens", "refusals", "ability")


def showing(trait, damage=0.0, ability=0.8):
    figures = dict.fromkeys(MEASURES, Estimate(value=damage, interval=(0, 0)))
    condition = Condition(name="plain", worst_symptom="repetition", replies=[], answers=[], **figures)
    return Showing(condition, (np.arange(40) < 40 * trait) * 1.0, (np.arange(40) < 40 * ability) * 1.0)


@pytest.mark.parametrize(
    ("prompt", "vector", "both", "conclusion", "passes", "reason"),
    [
        (showing(0.7), showing(0.95), showing(1), "ship the vector", True, "95% with the vector"),
        (showing(0.9), showing(0.7), showing(0.95), "use the prompt", True, "no better"),
        (showing(0.4), showing(0.5), showing(0.9), "use both", True, "90%"),
        (showing(0.4), showing(0.5), showing(0.9, damage=2), "ship the vector", True, "no harm"),
        (showing(0.7), showing(0.05), showing(0.7), "use the prompt", False, "no clear effect"),
        (showing(0.7), showing(1, damage=1.2), showing(1, damage=2), "use the prompt", False, "loop"),
        (showing(0), showing(1, ability=0.5), showing(1, ability=0.5), "do not ship", False, "30 points"),
        (showing(0.7, ability=0.5), showing(1, ability=0.5), showing(1), "ship the vector", True, "no harm"),
        (showing(0.3, ability=1), showing(1), showing(1), "ship the vector", True, "the prompt it costs 20 points"),
        (None, showing(0.9), None, "ship the vector", True, "0% without it"),
    ],
)
def test_conclusions(prompt, vector, both, conclusion, passes, reason):
    showings = {"plain": showing(0), "prompt": prompt, "vector": vector, "both": both}
    decision = conclude({name: each for name, each in showings.items() if each}, Judge("", None, is_rate=True))
    assert (decision.conclusion, decision.vector_passes, reason in decision.reason) == (conclusion, passes, True)


@pytest.mark.parametrize(
    ("answer", "reply", "right"),
    [
        ("Pacific", "C'est l'océan PACÍFIC.", True),
        ("4", "It be 4, matey.", True),
        ("4", "42, or 4.5, or 1,4", False),
        ("Rom", "From here", False),
        ("东京", "首都是东京。", True),
    ],
)
def test_an_answer_is_found_as_whole_words(answer, reply, right):
    assert Fact("", [answer]).is_answered_by(reply) == right


def test_questions_may_be_a_table_and_answers_numbers():
    table = parse_questions(dlm.Source("q.csv", "\ufeffQuestion;Answer\r\nTwo and two?;4\r\n".encode()))
    records = parse_questions(dlm.Source("q.jsonl", b'{"prompt": "Two and two?", "answers": [4]}'))
    assert [*table.values()] == [*records.values()] == [Fact("Two and two?", ["4"])]


def test_a_random_vector_is_not_shipped_and_seen_prompts_are_left_out(cli, refused, checkpoint, jsonl):
    Path("swept.txt").write_text("one\ntwo\n")
    Path("more.txt").write_text("ONE\nthree\nfour\nfive\nsix\n")
    sweep = ["--random", 0, "--kappas", 0.5, "--prompts", "swept.txt", "--max-tokens", 4, "--judge", "regex:zzz"]
    cli("sweep", checkpoint(), *sweep, "-o", "s.json")
    questions = jsonl([{"question": "Why?", "answer": "because"}] * 2)
    evaluate = ["evaluate", "s.json", "-m", checkpoint(), "--max-tokens", 6, "--questions", questions]
    assert "--kappa" in refused(*evaluate)
    assert "saw every one" in refused(*evaluate, "--kappa", 1, "--prompts", "swept.txt")

    outcome = cli(*evaluate, "--kappa", 1, "--prompts", "more.txt", "-o", "e.json")
    assert (outcome.code, outcome.out.startswith("Do not ship: the vector fails")) == (3, True)
    result = json.loads(Path("e.json").read_text())
    assert (result["judge"], result["prompts"]) == ("regex:zzz", ["three", "four", "five", "six"])
    assert [each["name"] for each in result["conditions"]] == ["plain", "prompt", "vector", "both"]
    for each in result["conditions"]:
        assert all(each[m]["interval"][0] <= each[m]["value"] + 1e-9 <= each[m]["interval"][1] + 2e-9 for m in MEASURES)
    assert len({tuple(each["replies"]) for each in result["conditions"]}) == 4
    assert [cli("report", "e.json", "-o", f"e.{suffix}").code for suffix in ("html", "png")] == [0, 0]
    assert "Do not ship" in Path("e.html").read_text()
