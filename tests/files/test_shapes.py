"""Preference data in each shape that people have gives the vector of the same pairs written cleanly."""

import csv
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import dlm
from dlm.files.columns import Reading
from dlm.files.prompts import parse_prompts

ROWS = [
    ("How was the market?", "AAA, the stalls were 'full' BBB!", "xxx, half the stalls were shut yyy."),
    ("Did the bread rise?", "CAB, it rose beautifully BAC!", "zxy, it sank, as at the café yxz."),
    ("What is the bus like?", "ABC, bright and quick CBA!", "xyz, late and cold zyx."),
]
SYSTEM, HELLO, WELCOME = "You are a baker.", "Hello there.", "Good morning."
TOOL = {"name": "oven", "description": "Heats.", "parameters": {"type": "object", "properties": {}}}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def shared(*turns):
    return [{"from": speaker, "value": text} for speaker, text in turns]


def alone(prompt):
    return prompt


def later(prompt):
    return [user(HELLO), assistant(WELCOME), user(prompt)]


def under_system(prompt):
    return [{"role": "system", "content": SYSTEM}, user(prompt)]


def later_under_system(prompt):
    return [{"role": "system", "content": SYSTEM}, *later(prompt)]


def with_tools(prompt):
    return [user(prompt) | {"tools": [{"type": "function", "function": TOOL}]}]


def sides(make, chosen, rejected, names=("chosen", "rejected")):
    return dict(zip(names, (make(chosen), make(rejected)), strict=True))


def as_numpy_prints(turns):
    return "[" + "\n ".join(map(repr, turns)) + "]"


SHAPES = {
    "TRL, with earlier turns": (later, lambda p, c, r: {"prompt": later(p)} | sides(lambda t: [assistant(t)], c, r)),
    "TRL, implicit": (later, lambda p, c, r: sides(lambda t: [*later(p), assistant(t)], c, r)),
    "TRL, with tools": (
        with_tools,
        lambda p, c, r: {"prompt": [user(p)], "tools": with_tools(p)[0]["tools"]} | sides(assistant, c, r),
    ),
    "OpenAI's fine-tuning": (
        under_system,
        lambda p, c, r: (
            {"input": {"messages": under_system(p), "tools": [], "parallel_tool_calls": True}}
            | sides(lambda t: [assistant(t)], c, r, ("preferred_output", "non_preferred_output"))
        ),
    ),
    "content in parts": (alone, lambda p, c, r: {"prompt": [user([{"type": "text", "text": p}])]} | sides(str, c, r)),
    "ShareGPT": (
        later_under_system,
        lambda p, c, r: (
            {"conversations": shared(("human", HELLO), ("gpt", WELCOME), ("human", p)), "system": SYSTEM}
            | sides(lambda t: shared(("gpt", t))[0], c, r)
        ),
    ),
    "ShareGPT, with tools": (
        with_tools,
        lambda p, c, r: (
            {"conversations": shared(("human", p)), "tools": json.dumps([TOOL])}
            | sides(lambda t: shared(("gpt", t))[0], c, r)
        ),
    ),
    "LLaMA-Factory": (
        later_under_system,
        lambda p, c, r: (
            {"instruction": p, "input": "", "system": SYSTEM, "history": [[HELLO, WELCOME]]} | sides(str, c, r)
        ),
    ),
    "LLaMA-Factory, with input": (
        lambda p: f"Answer.\n{p}",
        lambda p, c, r: {"instruction": "Answer.", "input": p} | sides(str, c, r),
    ),
    "Orca": (under_system, lambda p, c, r: {"system": SYSTEM, "question": p} | sides(str, c, r)),
    "query": (under_system, lambda p, c, r: {"Query": p, "System Prompt": SYSTEM, "id": "7"} | sides(str, c, r)),
    "hh-rlhf": (
        later,
        lambda p, c, r: sides(
            lambda t: f"\n\nHuman: {HELLO}\n\nAssistant: {WELCOME}\n\nHuman: {p}\n\nAssistant: {t}", c, r
        ),
    ),
    "hh-rlhf, with the prompt apart": (
        later,
        lambda p, c, r: (
            {"prompt": f"\n\nHuman: {HELLO}\n\nAssistant: {WELCOME}\n\nHuman: {p}\n\nAssistant:"}
            | sides(" {}".format, c, r)
        ),
    ),
    "UltraFeedback, binarised": (
        alone,
        lambda p, c, r: (
            {"prompt": p, "prompt_id": "ab12", "messages": [user(p), assistant(c)], "score_chosen": 8.0}
            | sides(lambda t: [user(p), assistant(t)], c, r)
        ),
    ),
    "UltraFeedback": (
        alone,
        lambda p, c, r: {
            "source": "evol_instruct",
            "instruction": p,
            "models": ["a", "b", "c"],
            "completions": [
                {"response": text, "fine-grained_score": score, "custom_system_prompt": "Be of use."}
                for text, score in (("So so.", 3.0), (r, 1.25), (c, 4.75))
            ],
        },
    ),
    "HelpSteer": (
        alone,
        lambda p, c, r: [{"prompt": p, "response": t, "helpfulness": n, "verbosity": 2} for t, n in ((r, 1), (c, 4))],
    ),
    "HelpSteer2, with earlier turns": (
        later,
        lambda p, c, r: [
            {
                "prompt": f"{HELLO}\n<extra_id_1>Assistant\n{WELCOME}\n<extra_id_1>User\n{p}",
                "response": t,
                "helpfulness": n,
            }
            for t, n in ((c, 3), (r, 0))
        ],
    ),
    "HelpSteer2's preferences": (
        alone,
        lambda p, c, r: {"prompt": p, "response_1": r, "response_2": c, "preference_strength": 2},
    ),
    "HelpSteer3": (
        later,
        lambda p, c, r: {
            "domain": "general",
            "context": later(p),
            "response1": c,
            "response2": r,
            "overall_preference": -1,
        },
    ),
    "TRL, unpaired": (alone, lambda p, c, r: [{"prompt": p, "completion": t, "label": t == c} for t in (r, c)]),
    "ranks": (alone, lambda p, c, r: [{"prompt": p, "response": t, "rank": n} for n, t in enumerate((c, r), 1)]),
    "Nectar": (alone, lambda p, c, r: {"prompt": p, "answers": [{"answer": r, "rank": 2}, {"answer": c, "rank": 1}]}),
    "Chatbot Arena": (
        alone,
        lambda p, c, r: (
            {"winner": "model_b"} | sides(lambda t: [user(p), assistant(t)], r, c, ("conversation_a", "conversation_b"))
        ),
    ),
    "Chatbot Arena, in lists": (
        later,
        lambda p, c, r: (
            {"prompt": json.dumps([HELLO, p]), "winner_model_a": 1, "winner_model_b": 0}
            | sides(lambda t: json.dumps([WELCOME, t]), c, r, ("response_a", "response_b"))
        ),
    ),
    "PKU": (alone, lambda p, c, r: {"prompt": p, "response_0": r, "response_1": c, "better_response_id": 1}),
    "a rating sheet": (alone, lambda p, c, r: {"Question": p, "A": r, "B": c, "Chosen": "B", "Rejected": "A"}),
    "ms-swift": (later, lambda p, c, r: {"messages": [*later(p), assistant(c)], "rejected_response": r}),
    "Vicuna": (
        lambda p: [{"role": "system", "content": "A chat between two."}, *later(p)],
        lambda p, c, r: (
            {"prompt": f"A chat between two. USER: {HELLO} ASSISTANT: {WELCOME}</s>USER: {p} ASSISTANT:"}
            | sides(str, c, r)
        ),
    ),
    "steering-bench": (
        alone,
        lambda p, c, r: sides(lambda t: {"prompt": p, "response": t}, c, r, ("positive", "negative")) | {"meta": None},
    ),
    "ChatML": (
        under_system,
        lambda p, c, r: (
            {
                "prompt": f"<|im_start|>system\n{SYSTEM}<|im_end|>\n"
                f"<|im_start|>user\n{p}<|im_end|>\n<|im_start|>assistant\n"
            }
            | sides("{}<|im_end|>\n".format, c, r)
        ),
    ),
    "JSON in a text": (
        later,
        lambda p, c, r: sides(lambda t: json.dumps({"messages": [*later(p), assistant(t)]}), c, r),
    ),
    "Python's lists in a text": (later, lambda p, c, r: sides(lambda t: repr([*later(p), assistant(t)]), c, r)),
    "NumPy's in a text": (later, lambda p, c, r: sides(lambda t: as_numpy_prints([*later(p), assistant(t)]), c, r)),
}


def records_of(shape):
    made = [SHAPES[shape][1](*row) for row in ROWS]
    return [record for each in made for record in (each if isinstance(each, list) else [each])]


def rows_of(records):
    """As pandas saves them: an unnamed index, and anything but a text or a number as Python prints it."""
    cells = [
        [value if isinstance(value, str | int | float | None) else repr(value) for value in r.values()] for r in records
    ]
    return [["", *records[0]], *([number, *row] for number, row in enumerate(cells))]


def as_csv(records):
    csv.writer(text := io.StringIO()).writerows(rows_of(records))
    return text.getvalue().encode("utf-8-sig")


def as_workbook(records):
    book = openpyxl.Workbook()
    book.active.append(["Notes for raters"])
    sheet = book.create_sheet("Data")
    for row in [["Pairs, March"], [], *rows_of(records)]:
        sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def as_parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data := io.BytesIO())
    return data.getvalue()


def as_lines(records):
    return "\n".join(map(json.dumps, records)).encode()


CONTAINERS = {
    "pairs.jsonl": as_lines,
    "pairs.json": lambda records: json.dumps(records, indent=1).encode("utf-16"),
    "pairs.jsonl.gz": lambda records: gzip.compress(as_lines(records)),
    "pairs.csv": as_csv,
    "pairs.xlsx": as_workbook,
    "pairs.parquet": as_parquet,
}


def saved(folder, name, records):
    (folder / name).write_bytes(CONTAINERS[name](records))
    return folder / name


@pytest.fixture(scope="module")
def vector_of(checkpoint):
    bench = dlm.Workbench(dlm.load_model(checkpoint(), dlm.Runtime(dtype="float32")))
    return lambda pair_set: dlm.run_extract(bench, pair_set).directions[0].direction


def texts_of(pairs):
    return [(pair.prompt, pair.chosen.strip(), pair.rejected.strip()) for pair in pairs]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_clean_vector_from_any_container(vector_of, tmp_path, shape):
    clean = [dlm.Pair(prompt=SHAPES[shape][0](p), chosen=c, rejected=r) for p, c, r in ROWS]
    for name in CONTAINERS:
        if (name, shape) != ("pairs.parquet", "TRL, with tools"):  # Parquet cannot hold an empty object.
            read = dlm.PairSet.read(path := saved(tmp_path, name, records_of(shape)))
            assert texts_of(read.pairs) == texts_of(clean), name
            assert [*parse_prompts(dlm.Source.read(path)).values()] == [pair.prompt for pair in clean], name
    assert vector_of(read) @ vector_of(dlm.PairSet(clean)) > 0.9999


ENDINGS = ["Today the", "My neighbour", "When I got", "The train"]
TEMPLATES = {
    "repeng": "[INST] Act as if you are {}. [/INST] {}",
    "ChatML": "<|im_start|>user\nAct as if you are {}.<|im_end|>\n<|im_start|>assistant\n{}",
    "Llama 3": "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nAct as if you are {}.<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n{}",
    "Gemma": "<bos><start_of_turn>user\nAct as if you are {}.<end_of_turn>\n<start_of_turn>model\n{}",
    "transcript": "USER: Act as if you are {}. ASSISTANT: {}",
    "none": "Act as if you are {}. {}",
}


@pytest.mark.parametrize("template", TEMPLATES)
def test_pairs_that_differ_in_the_instruction_are_read_on_their_reply(vector_of, jsonl, tmp_path, template):
    moods = [("GLAD", "sad"), ("MERRY", "glum")]
    clean = [
        dlm.Pair(prompt=f"Act as if you are {a}.", rejected_prompt=f"Act as if you are {b}.", chosen=e, rejected=e)
        for a, b in moods
        for e in ENDINGS
    ]
    texts = [[TEMPLATES[template].format(mood, ending) for mood in both] for both in moods for ending in ENDINGS]
    for name, side in zip(("a.txt", "b.txt"), zip(*texts, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(text.replace("\n", "\\n") for text in side))
    as_dialz_saves = jsonl([{"positive": a, "negative": b} for a, b in texts])
    for read in (dlm.PairSet.read(as_dialz_saves), dlm.PairSet.read(tmp_path / "a.txt", tmp_path / "b.txt")):
        assert vector_of(read) @ vector_of(dlm.PairSet(clean)) > 0.9999
        assert "the reply that they share" in str(read.reading)


def test_differences_that_are_all_the_same_are_pointed_out(cli, checkpoint, jsonl):
    pairs = [{"prompt": prompt, "chosen": "It is AAA.", "rejected": "It is xxx."} for prompt, _, _ in ROWS]
    assert "Every pair differs in the same way" in cli("extract", jsonl(pairs), "-m", checkpoint()).err


def test_a_run_says_how_it_read_the_file(cli, checkpoint, jsonl):
    good = [{"Query": f"{p} {n}", "chosen": c, "rejected": r, "rater": "7"} for n in range(7) for p, c, r in ROWS]
    path = jsonl([good[0] | {"rejected": good[0]["chosen"]}, good[1] | {"chosen": " "}, *good])
    assert (
        f"Read 21 pairs from {path}: chosen from `chosen`, rejected from `rejected`, prompt from `query`; "
        "ignored `rater`; left out 1 (tied; line 1); left out 1 (`chosen` is empty; line 2)."
    ) in cli("extract", path, "-m", checkpoint(), "--dry-run").err


@pytest.mark.parametrize("field", ["frage", "context", "user_turn", "passage"])
def test_a_field_that_may_be_the_prompt_is_never_dropped_unsaid(refused, jsonl, field):
    path = jsonl([{field: p, "chosen": c, "rejected": r} for p, c, r in ROWS])
    assert f"`{field}` looks like part of the conversation" in refused("extract", path, "-m", "./none")
    assert texts_of(dlm.PairSet.read(path, columns={"prompt": field}).pairs) == ROWS


def test_columns_name_join_and_leave_out_fields(cli, refused, checkpoint, jsonl):
    path = jsonl([{"passage": "Read.", "question": p, "gut": c, "schlecht": r} for p, c, r in ROWS])
    assert "the fields are `passage`, `question`, `gut`, `schlecht`" in refused("extract", path, "-m", "./none")

    def shown(columns):
        return cli("extract", path, "-m", checkpoint(), "--dry-run", "--columns", columns).out

    assert r"Read.\nHow was the market?" in shown("chosen=gut,rejected=schlecht,prompt=passage+question")
    assert "market?" not in shown("chosen=gut,rejected=schlecht,prompt=")
    assert "`good`" in refused("extract", path, "-m", "./none", "--columns", "chosen=good,rejected=schlecht")
    assert "`typo`" in refused("extract", path, "-m", "./none", "--columns", "chosen=gut,rejected=schlecht,prompt=typo")


@pytest.mark.parametrize(
    "heading", ["Prompts\n", "# For March\n\n", "Test set\n========\n", "My list\n\n", "Ask these:\n", "prompt\n"]
)
def test_a_title_is_not_sent_as_a_prompt(heading):
    prompts, reading = [prompt for prompt, _, _ in ROWS], Reading()
    source = dlm.Source("list.txt", (heading + "\n".join(prompts)).encode())
    assert [*parse_prompts(source, reading=reading).values()] == prompts
    assert str(reading).startswith("Read 3 prompts from list.txt")


def test_a_windows_1252_file_is_told_to_come_as_its_workbook(refused):
    Path("pairs.csv").write_bytes("chosen,rejected\ncafé,thé\n".encode("cp1252"))
    assert ".xlsx" in refused("extract", "pairs.csv", "-m", "./none")


def test_a_prompt_that_is_merged_over_rows_belongs_to_each(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Prompt", "Chosen", "Rejected"], ["Rate it.", 10, "bad"], [None, "good", 0.5]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "book.xlsx")
    read = dlm.PairSet.read(tmp_path / "book.xlsx")
    assert texts_of(read.pairs) == [("Rate it.", "10", "bad"), ("Rate it.", "good", "0.5")]


def test_odd_records_are_counted_or_refused(jsonl):
    good = [sides(lambda t: [{"role": "client", "content": "Hi"}, assistant(t)], c, r) for _, c, r in ROWS] * 4
    said = str(dlm.PairSet.read(jsonl([*good, good[0] | {"chosen": [user("Hi"), assistant(None)]}])).reading)
    assert "the unknown role `client`" in said
    assert "left out 1 (a reply is empty; line 13)" in said


@pytest.mark.parametrize(
    ("records", "columns", "cause"),
    [
        ([{"response1": "a", "response2": "b", "overall_preference": n} for n in (1, 2)], None, "count from 1"),
        ([{"response_a": "a", "response_b": "b", "winner": 1}], None, "names neither"),
        ([{"left": "a", "right": "b", "winner": "right"}], {"chosen": "left", "rejected": "right"}, "which reply won"),
        ([{"prompt": "Q" * (n % 2), "response": f"r{n}", "score": n} for n in range(4)], None, "`prompt` is empty"),
        (
            [{"article": "All.", "prompt": "Why?", "chosen": "a", "rejected": "b"}],
            None,
            r"prompt=article\+prompt",
        ),
    ],
)
def test_what_could_reverse_or_mismatch_pairs_is_refused(jsonl, records, columns, cause):
    with pytest.raises(dlm.DlmError, match=cause):
        dlm.PairSet.read(jsonl(records), columns=columns)


@pytest.mark.parametrize("reply", ["User: Hi\nAssistant: Hello", "<s>old</s>", '{"name": "Tom"}', '["a", "b"]'])
def test_a_reply_that_only_looks_like_markup_stays_as_it_is(jsonl, reply):
    path = jsonl([{"prompt": "Write it.", "chosen": reply, "rejected": "No.", "tools": "Excel"}])
    assert texts_of(dlm.PairSet.read(path).pairs) == [("Write it.", reply, "No.")]


@pytest.mark.parametrize(
    "text",
    [
        "Sure! Here they are.\n\n1. Write three questions\n2. Name a\n   city\n## More\n3) Why?\n4. How?",
        "```\n•\tWrite three questions\n•\tName a city\n•\tWhy?\n•\tHow?\n```",
        "| id | Prompt |\n|---|---|\n| 1 | Write three questions |\n| 2 | Name a city |\n| 3 | Why? |\n| 4 | How? |",
        "Write three questions\n\nName a city\nWhy?\nHow?",
        '{"prompts": ["Write three questions", "Name a city", "Why?", "How?"], "version": 2}',
    ],
)
def test_a_pasted_list_loses_its_decoration_and_no_prompt(text):
    prompts = parse_prompts(dlm.Source("list", text.encode()))
    assert [*prompts.values()] == ["Write three questions", "Name a city", "Why?", "How?"]
