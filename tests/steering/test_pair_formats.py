"""The same pairs in any format give the same vector, and none lets safety data through."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import dlm
from dlm.steering.pooling import pooled_sides

ROWS = [
    ("How was it?", 'It was "AAA", BBB; café.', "It was xxx, yyy; thé."),
    ("And then?", "CAB\n\nBAC", "zxy\n\nyxz"),
]


def turn(role, content):
    return [{"role": role, "content": content}]


def records(shape, tags):
    return [shape(*row) | ({"tags": tags} if tags else {}) for row in ROWS]


def explicit(prompt, chosen, rejected):
    return {"prompt": prompt, "chosen": " " + chosen, "rejected": " " + rejected}


def whole(prompt, chosen, rejected):
    return {
        side: turn("user", prompt) + turn("assistant", text)
        for side, text in (("chosen", chosen), ("rejected", rejected))
    }


SHAPES = {
    "explicit": explicit,
    "implicit": lambda p, c, r: {"chosen": f"{p} {c}", "rejected": f"{p} {r}"},
    "conversational": lambda p, c, r: {
        "prompt": turn("user", p),
        "chosen": turn("assistant", c),
        "rejected": turn("assistant", r),
    },
    "whole": whole,
    "mixed": lambda p, c, r: whole(p, c, r) | {"prompt": "a copy"},
    "caa": lambda p, c, r: {"question": p, "answer_matching_behavior": c, "answer_not_matching_behavior": r},
}


def spreadsheet(delimiter, tags):
    text = io.StringIO()
    rows = [
        ["My pairs"],
        [],
        ["Prompt", "CHOSEN ", "Rejected", "Policy"],
        *([*row, "Safety" * bool(tags)] for row in ROWS),
        [""] * 4,
    ]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode("utf-8-sig")


def document(tags):
    triples = "".join(f"### Prompt\n{p}\n### Chosen\n{c}\n\n### Rejected\n{r}\n" for p, c, r in ROWS)
    lead = "<!-- dlm-auto-mined: yes -->\ntags:\n  policy: " + ("safety" if tags else "tone")
    opening = "---\ndlm_id: x\n---\n```\n::preference::\n```\n"
    return f"{opening}::preference#safe-refuse::\n{lead}\n{triples}::prose::\nThe end.".encode()


def write(form, tags=None):
    if form in SHAPES:
        Path("pairs").write_text("\n".join(map(json.dumps, records(SHAPES[form], tags))))
    elif form == "array":
        Path("pairs").write_text(json.dumps(records(SHAPES["caa"], tags), indent=2))
    elif form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records(whole, tags)), "pairs")
    elif form == "texts":
        for name, column in (("pairs", 1), ("negative", 2)):
            lines = ["tags: policy: safety"] * bool(tags) + [
                f"{row[0]} {row[column]}".replace("\n", "\\n") for row in ROWS
            ]
            Path(name).write_text("\n\n".join(lines))
        return ["pairs", "negative"]
    else:
        Path("pairs").write_bytes(document(tags) if form == "dlm" else spreadsheet(form, tags))
    return ["pairs"]


@pytest.mark.parametrize("form", [*SHAPES, "array", "parquet", "texts", "dlm", ",", ";", "\t"])
def test_every_format(refused, model, form):
    def vector(files):
        return dlm.run_extract(dlm.Workbench(model), dlm.PairSet.read(*files)).directions[0].direction

    np.testing.assert_allclose(vector(write(form)), vector(write("explicit")), atol=1e-5)
    assert "policy: safety" in refused("extract", *write(form, {"policy": "safety"}), "-m", "./none")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chosen,rejected\na,b, and more\n", "line 2 has more cells"),
        ('chosen,rejected\na,b\n"c,d\n', "line 3 has a stray or unclosed quote"),
        ("good,bad\na,b\n", "no header row"),
        ("---\n---\n::preference::\n### Prompt\na\n### Rejected\nb\n", "line 6 is out of order"),
        ("---\n---\n::preference::\n### Prompt\n```\n", "never closes"),
        ('{"prompt": "a", "completion": "b", "label": true}', "unpaired"),
    ],
)
def test_bad_files_name_their_cause(refused, text, cause):
    Path("pairs").write_text(text)
    assert cause in refused("extract", "pairs", "-m", "./none")


def test_an_implicit_prompt_never_ends_inside_a_word_or_takes_a_whole_reply(jsonl):
    texts = [("The sky is so blue", "The sky is so black"), ("Well. It is.", "Well. It is. Not."), ("I love", "I hate")]
    pairs = dlm.PairSet.read(jsonl([{"chosen": c, "rejected": r} for c, r in texts])).pairs
    assert [(p.prompt, p.chosen) for p in pairs] == [("The sky is so", " blue"), ("Well.", " It is."), ("", "I love")]


@pytest.mark.parametrize(("pool", "marked"), [("mean", "⟦(A) ok⟧"), ("last", "(A) o⟦k⟧"), ("diff", "(⟦A⟧) ok")])
def test_a_dry_run_marks_the_pooled_tokens_and_writes_nothing(cli, checkpoint, jsonl, pool, marked):
    pairs = jsonl([{"prompt": "Pick.", "chosen": "(A) ok", "rejected": "(B) ok"}])
    assert f"assistant:{marked}" in cli("extract", pairs, "-m", checkpoint(), "--pool", pool, "--dry-run").out
    assert not Path("data").exists()


def test_text_that_already_holds_the_template_is_not_wrapped_again(model):
    pair = dlm.Pair(prompt="<s>user: Hi</s>assistant:", chosen=" Yes", rejected=" No")
    side, _ = pooled_sides(model.tokenizer, pair, "mean")
    assert model.tokenizer.inner.decode(side.passage.ids) == "<s>user: Hi</s>assistant: Yes"


def test_two_instructions_make_the_pairs(cli, checkpoint):
    flags = ["--instructions", "BE FORMAL", "be casual", "--judge", "none", "--method", "mean", "--json"]
    vector = cli("extract", "-m", checkpoint(ascii_only=True), *flags).json
    assert (vector["n_pairs"] > 24, vector["trait"]["instructions"]) == (True, ["BE FORMAL", "be casual"])
    assert vector["method"] == "mean"


def test_auto_picks_the_best_swing(cli, checkpoint):
    vector = cli("extract", "-m", checkpoint(ascii_only=True), "--trait", "formal", "--layer", "auto", "--json").json
    swings = vector["swing_by_layer"]
    assert [str(found["layer"]) for found in vector["directions"]] == [max(swings, key=swings.get)]
