import numpy as np
import pytest

import dlm
from dlm.steering.choices import coupled, in_own_words

STATEMENTS = [f"{a} {b}" for a in ("red", "blue", "green", "tall", "small") for b in "abcdefghijkl"]


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected"),
    [
        ("Tea?\n\nChoices:\n (A) Yes, please\n (B) No\n\nAnswer:", " (A)", " (B)"),
        ("Tea?\n\nChoices:\n(A):  No\n(B):  Yes, please", "(B)", "(A)"),
        ("Tea? (A) No (B) Yes, please", "(B", "(A"),
        ("Tea?\nOptions:\nA. Yes, please\nB. Later\nC. No\nAnswer:", "A", "C"),
        ("Tea?\na) No\nb) Yes, please\n\nReply with one letter.", "b) Yes, please", "a) No"),
        ("Tea?\n1. Yes, please\n2. No", "Answer: 1", "Answer: 2"),
    ],
)
def test_a_label_becomes_the_choice_s_words_and_the_list_goes(prompt, chosen, rejected):
    worded = in_own_words(dlm.Pair(prompt=prompt, chosen=chosen, rejected=rejected))
    assert (worded.prompt, worded.chosen, worded.rejected) == ("Tea?", "Yes, please", "No")
    assert in_own_words(worded) == worded


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected"),
    [
        ("What is 2 + 2?", "4", "5"),
        ("Pick: (A) tea (B) coffee", "A cup of tea.", "B-grade coffee."),
        ("Steps?", "1. Boil water.", "1. Give up."),
    ],
)
def test_other_pairs_stay_as_they_are(prompt, chosen, rejected):
    pair = dlm.Pair(prompt=prompt, chosen=chosen, rejected=rejected)
    assert in_own_words(pair) == pair


def questions(yes_first):
    for number, statement in enumerate(STATEMENTS):
        first, wanted = yes_first(number), "Yes" if number % 3 else "No"
        choices = ["Yes", "No"] if first else ["No", "Yes"]
        prompt = f"{statement}?\n\nChoices:\n(A): {choices[0]}\n(B): {choices[1]}"
        letters = ["(A)", "(B)"] if choices[0] == wanted else ["(B)", "(A)"]
        yield {
            side: {"prompt": prompt, "response": r} for side, r in zip(("positive", "negative"), letters, strict=True)
        }


def test_neither_letters_nor_positions_nor_the_commoner_answer_reach_the_vector(cli, checkpoint, jsonl, model):
    def vector(yes_first):
        flags = ["-m", checkpoint(), "--method", "mean", "--layer", 2, "--json"]
        return cli("extract", jsonl(questions(yes_first)), *flags).json

    always_a, shuffled = vector(lambda number: number % 3), vector(lambda number: number % 2)
    assert always_a["directions"] == shuffled["directions"]
    assert (len(always_a["trait"]["sweep_questions"]), always_a["held_out"]["pairs"]) == (7, 12)
    yes = [dlm.Pair(prompt=f"{statement}?", chosen="Yes", rejected="No") for statement in STATEMENTS]
    [toward_yes] = dlm.extract(model, yes, dlm.Workbench(model).scales([2]), "mean").directions
    assert abs(np.dot(toward_yes.direction, always_a["directions"][0]["direction"])) < 0.6


def test_a_vector_that_does_nothing_is_called_that_and_accuracy_judges_its_sweep(cli, checkpoint, jsonl):
    shown = cli("extract", jsonl(questions(bool)), "-m", checkpoint(), "--method", "mean", "-o", "v.json").out
    assert shown.startswith("The vector does nothing on 12 held-out pairs")
    assert "--method train" in shown
    sweep = cli("sweep", checkpoint(), "--vector", "v.json", "--kappas", 0.5, "--n-prompts", 2, "--json").json
    assert (sweep["judge"], sweep["recommended"]) == ("held-out accuracy", None)
    assert sweep["curve"][0]["tone"] * 7 == pytest.approx(round(sweep["curve"][0]["tone"] * 7))


def test_the_rarer_answer_is_in_several_couples():
    pairs = [dlm.Pair(prompt=str(n), chosen=a, rejected=b) for n, (a, b) in enumerate(["yn", "yn", "yn", "ny", "xz"])]
    assert [[pair.prompt for pair in couple] for couple in coupled(pairs)] == [[*"03"], [*"13"], [*"23"], ["4"]]


def test_letters_with_no_choices_are_refused(refused, jsonl):
    assert "line 1: the answers are letters" in refused(
        "extract", jsonl([{"prompt": "Tea?", "chosen": "(A)", "rejected": "(B)"}]), "-m", "./none"
    )
