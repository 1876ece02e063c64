"""Files as people save them read as the clean file does, or the error names the cause and the line."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_server import chat

import dlm
from dlm.alignment.readers import parse_bitext, parse_contrasts
from dlm.files.prompts import parse_prompts
from dlm.steering.readers.pairs import parse_pairs
from dlm.studies.manifest import parse_manifest

TEXTS = ['Café, "déjà" vu; oui', "東京は晴れ 🌤", "Привет\u2028мир"]


def lines_of(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def pairs_in(source):
    return [(pair.prompt, pair.chosen, pair.rejected) for pair in parse_pairs(source)]


def prompts_in(source):
    return list(parse_prompts(source).values())


def sides_in(parse):
    return lambda source: [(pair.target, pair.contrast) for pair in parse(source)]


def replies_in(source):
    return [record.text for record in dlm.parse_traffic(source).records]


def names_in(source):
    return [entry.name for entry in parse_manifest(source).models]


BOTH = [(text, "b") for text in TEXTS]
FILES = {
    "pairs": (pairs_in, lines_of({"chosen": a, "rejected": b} for a, b in BOTH), [("", *both) for both in BOTH]),
    "prompts": (prompts_in, "\n".join(TEXTS), TEXTS),
    "contrasts": (sides_in(parse_contrasts), lines_of({"Target": a, "CONTRAST": b} for a, b in BOTH), BOTH),
    "bitext": (sides_in(parse_bitext), "".join(f"{a} ||| {b}\n" for a, b in BOTH), BOTH),
    "log": (replies_in, lines_of({"Request": {"prompt": "a"}, "Response": chat(text)} for text in TEXTS), TEXTS),
    "manifest": (names_in, "".join(f"[[Models]]\nID = 'm'\nname = '{text}'\n" for text in TEXTS), TEXTS),
}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", FILES)
def test_any_unicode_and_any_line_ending(tmp_path, kind, encoding, ending):
    read, text, expected = FILES[kind]
    (path := tmp_path / "my café file").write_bytes(f"{text}\n\n".replace("\n", ending).encode(encoding))
    assert read(dlm.Source.read(path)) == expected


@pytest.mark.parametrize("kind", FILES)
def test_a_legacy_encoding_is_never_guessed(kind):
    read, text, _ = FILES[kind]
    with pytest.raises(dlm.DlmError, match=r"line \d is not UTF-8. Save"):
        read(dlm.Source("file", text.encode("cp1252", errors="replace")))


def test_files_that_were_joined_with_cat():
    assert prompts_in(dlm.Source("all.txt", "a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig"))) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "id\tprompt\n1\tBe polite, prompt, and brief\n2\tSay yes, no\n",
            ["Be polite, prompt, and brief", "Say yes, no"],
        ),
        ("Safety policy;;\n;;\nPrompt;Chosen;Rejected\nHi;a;b\n", ["Hi"]),
        ("prompt,messages\nHi,3\n", ["Hi"]),
        ("Prompt\nYes, or no?\n", ["Yes, or no?"]),
        ("Hi\nprompt\nBe polite, prompt, brief\n", ["Hi", "prompt", "Be polite, prompt, brief"]),
        ('[{"a": 1}] Parse this.\n', ['[{"a": 1}] Parse this.']),
        ('[{"prompt": "Hi"}]\n', ["Hi"]),
        ("system,prompt\nA,B\n", [[{"role": "system", "content": "A"}, {"role": "user", "content": "B"}]]),
    ],
)
def test_a_table_of_prompts_is_told_from_a_list_by_its_header(text, expected):
    assert prompts_in(dlm.Source("stdin", text.encode())) == expected


def test_empty_lines_that_could_shift_pairs_are_named(refused):
    Path("good").write_text("a\n\nc\nd\n")
    Path("bad").write_text("a\nb\n\nd\n")
    assert "line 2 is empty in only one" in refused("extract", "good", "bad", "-m", "./none")


CELLS = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cf"]) | st.sampled_from(',;\t"\n'), min_size=1)
ROWS = st.lists(st.tuples(*[CELLS.map(lambda text: f"a{text}z")] * 2), min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(ROWS, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.booleans())
def test_a_spreadsheet_loses_no_cell(rows, delimiter, quoting, titled):
    def saved(header, rows):
        above = [["My list"], []] * titled
        csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows([*above, header, *rows, []])
        return dlm.Source("sheet.csv", text.getvalue().encode("utf-8-sig"))

    assert sides_in(parse_contrasts)(saved(["Target", "contrast"], rows)) == rows
    assert prompts_in(saved(["id", "PROMPT"], rows)) == [second for _, second in rows]
    assert prompts_in(saved(["Prompt"], [row[:1] for row in rows])) == [first for first, _ in rows]
    kept = pairs_in(saved(["Prompt", "Chosen", "Rejected"], [["Go.", a, f"{b}!"] for a, b in rows]))
    assert kept == [("Go.", a, f"{b}!") for a, b in rows]


@pytest.mark.parametrize(
    ("name", "text", "arguments", "cause"),
    [
        ("list.csv", "Frage\nWie?\n", ["sample", "-m", "./none", "--prompts"], "no header row with `prompt`"),
        ("list.csv", "id,prompt\n1,How?\n2,\n", ["sample", "-m", "./none", "--prompts"], "line 3: `prompt`"),
        ("both.txt", "a ||| b\n\nc ||| d\n", ["align", "--bitext"], "line 2 is empty"),
        ("both.txt", "My corpus\na ||| b\n", ["align", "--bitext"], "line 1 is not two texts"),
        ("log.jsonl", "Monday's traffic\n{}\n", ["verify", "-m", "./none"], "line 1: broken JSON"),
    ],
)
def test_what_is_ambiguous_is_named(refused, name, text, arguments, cause):
    Path(name).write_text(text)
    assert cause in refused(*arguments, name)
