import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_server import chat, entry

from dlm.endpoints.records import Token
from dlm.endpoints.replies import parse_reply
from dlm.endpoints.token_spans import place_tokens
from dlm.verification.matching import match_texts
from dlm.verification.replay import replay
from dlm.verification.vocabulary import LocalVocabulary

REQUEST = {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize(
    ("wanted", "offered"),
    [
        ("e\u0301", "é"),
        ("▁the", " the"),
        ("Ġthe", " the"),
        ("Ċ", "\n"),
        ("##ing", "ing"),
        ("wal@@", "wal"),
        ("end</w>", "end"),
        ("\u00a0", " "),
        ("’s", "'s"),
        ("the", " the"),
        (" The", " the"),
        ("a b", "ab"),
    ],
)
def test_equivalent_spellings_match(wanted, offered):
    assert match_texts([wanted], ["other", offered]) == [1]


def test_an_exact_match_wins_and_a_tie_is_no_match():
    assert match_texts([" the"], [" The", "the", " the"]) == [2]
    assert match_texts(["THE"], [" The", " the"]) == [None]
    assert match_texts(["\ufffd"], ["\ufffd"]) == [None]


def test_prefixes_match_only_when_not_strict():
    assert [match_texts([" walk"], [" walking"], strict) for strict in (True, False)] == [[None], [0]]


def test_placing_survives_repeated_split_and_missing_tokens():
    tokens = [Token(token=text) for text in ("The", " cat", " cat", " s", "at", " the", " mat", ".")]
    spans = place_tokens(tokens, b"The cat sat on the mat.")
    assert spans == [(0, 3), (3, 7), None, (7, 9), (9, 11), (14, 18), (18, 22), (22, 23)]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("ab é你😀\n", min_size=1, max_size=3), max_size=12))
def test_true_tokens_are_placed_end_to_end(pieces):
    text = "".join(pieces).encode()
    spans = place_tokens([Token(token=piece) for piece in pieces], text)
    assert [text[slice(*span)].decode() for span in spans] == pieces


def replayed(smol, reply, request=REQUEST):
    vocabulary = LocalVocabulary(smol.model.tokenizer)
    result = replay(parse_reply(request, reply)[0], vocabulary)
    reported = [step.text for step in result.steps if step.reported]
    return result, vocabulary.decode([step.id for step in result.steps]), reported


def test_damaged_bytes_are_skipped_and_the_rest_realigned(smol):
    entries = [entry("Hi", -1), *(entry("\ufffd", -n, bytes=[239, 191, 189]) for n in range(4)), entry(" there")]
    assert replayed(smol, chat("Hi😀 there", entries))[1:] == ("Hi😀 there", ["Hi", " there"])


def test_ids_that_do_not_spell_the_reply_are_not_used(smol):
    result, text, _ = replayed(smol, chat(" 散", [entry(" 散", id=96, bytes=[32, 230, 149, 163])]))
    assert (result.by_id, text) == (False, " 散")


def test_thinking_is_rebuilt_from_the_tokens(smol):
    entries = [entry(text, -n) for n, text in enumerate(("<think>", "x", "</think>", "4"))]
    assert replayed(smol, chat("4", entries))[1] == "<think>x</think>4"


def test_thinking_whose_tokens_are_withheld_is_left_out(smol):
    reply = chat("4", [entry("4")], usage={"completion_tokens": 30})
    reply["choices"][0]["message"]["reasoning"] = "Two and two."
    assert replayed(smol, reply)[0].steps == []


def test_a_recorded_date_is_reused_and_an_added_instruction_is_not(smol):
    def prompt(system):
        return [{"role": "system", "content": system}, *REQUEST["messages"]]

    request, encode = {"messages": prompt("Today Date: 26 Jul 2024")}, smol.model.tokenizer.encode_prompt
    dated, added = encode(prompt("Today Date: 03 Mar 2025")), encode(prompt("Today Date: 26 Jul 2024 Be brief. "))
    assert replayed(smol, chat(prompt_token_ids=dated), request)[0].prompt_ids == dated
    result = replayed(smol, chat(prompt_token_ids=added), request)[0]
    assert result.prompt_ids == encode(request["messages"])
    assert "Be brief." in result.inserted


def test_the_mlx_trap_keeps_alternatives_and_takes_tokens_from_the_text(smol):
    best = [{"id": 5 + n, "token": piece, "logprob": -0.5} for n, piece in enumerate(("Ġthe", "Ġa"))]
    result, text, _ = replayed(smol, chat("Hi there", [top | {"top_logprobs": [top]} for top in best]))
    assert (text, [(s.reported.logprob, len(s.reported.alternatives)) for s in result.steps]) == (
        "Hi there",
        [(None, 1), (None, 1)],
    )
