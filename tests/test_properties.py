"""Seeded properties of the readers and of batching. Those of directions and matching stand beside their tests."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_server import chat

import dlm
from dlm.alignment.readers import parse_bitext, parse_contrasts
from dlm.files.envelope import parse_artifact
from dlm.files.prompts import parse_prompts
from dlm.report.kinds import KINDS
from dlm.steering.readers.pairs import parse_pairs
from dlm.studies.manifest import parse_manifest
from dlm.verification.matching import match_texts
from dlm.verification.replay import replay
from dlm.verification.vocabulary import LocalVocabulary

seeded = settings(derandomize=True, deadline=None, max_examples=200)
SCALARS = st.none() | st.booleans() | st.integers(-9, 10**12) | st.floats() | st.text(max_size=4) | st.just("\ud83d")
KEYS = st.sampled_from(["role", "content", "text", "x"])
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v, max_size=2), max_leaves=4)
TURN = [{"role": "user", "content": "Hi"}]
REPLY = [{"role": "assistant", "content": [{"text": "Yes"}]}]
USAGE = {"usage": {"prompt_tokens": 3, "completion_tokens_details": {"reasoning_tokens": 0}}, "created": 5}
RECORDS = {
    "pairs": {"prompt": TURN, "chosen": REPLY, "rejected": REPLY, "system": "Be brief.", "tags": ["tone"]},
    "plain pairs": {"prompt": "Hi", "chosen": "Yes", "rejected": "No", "system": "Be brief."},
    "prompts": {"messages": TURN},
    "contrasts": {"prompt": TURN, "target": "a", "contrast": "b", "alignments": [[1, 1]]},
    "log": {"request": {"messages": TURN, "temperature": 1, "chat_template_kwargs": {}}, "response": chat(**USAGE)},
    "artifact": json.loads((Path(__file__).parent / "examples/vector.json").read_bytes()),
}


def with_one_change(value, draw):
    if not (isinstance(value, dict | list) and value) or draw(st.integers(0, 5)) == 5:
        return draw(VALUES)
    key, changed = draw(st.sampled_from([*value] if isinstance(value, dict) else range(len(value)))), value.copy()
    changed[key] = with_one_change(value[key], draw)
    return changed


@pytest.mark.parametrize("kind", RECORDS)
@seeded
@given(data=st.data())
def test_a_record_with_any_value_changed_is_usable_or_refused_in_our_words(model, kind, data):
    source = dlm.Source("file.json", json.dumps(with_one_change(RECORDS[kind], data.draw)).encode())
    with suppress(dlm.DlmError):
        if kind == "log":
            records = dlm.parse_traffic(source).records
            assert all(replay(record, LocalVocabulary(model.tokenizer)).record is record for record in records)
        elif kind == "artifact":
            assert json.loads(parse_artifact(source, *KINDS).to_json())["kind"] == "vector"
        elif kind == "prompts":
            assert model.encode_prompts(parse_prompts(source), 1)
        elif kind == "contrasts":
            assert all(model.tokenizer.encode_reply(pair.prompt, pair.target).ids for pair in parse_contrasts(source))
        else:
            assert all(model.tokenizer.encode_example(pair.prompt, pair.chosen).ids for pair in parse_pairs(source))


PIECES = ["chosen", "rejected", "prompt", "[[models]]", "id", "=", "|||", "::preference::", "### Prompt", "a", "1"]
SOUP = st.lists(st.sampled_from([*PIECES, *',;\t"\n\r {}[]:\\\0é\ufeff']), max_size=14).map("".join)


@pytest.mark.parametrize("read", [parse_pairs, parse_prompts, parse_contrasts, parse_bitext, parse_manifest])
@seeded
@given(SOUP, st.sampled_from(["file", "file.csv", "file.dlm"]))
def test_any_text_is_read_or_refused_by_name(read, text, name):
    try:
        assert read(dlm.Source(name, text.encode()))
    except dlm.DlmError as error:
        assert error.cause.startswith(name)


TOKENS = st.lists(st.text("aA ▁Ġ#-–", min_size=1, max_size=3), max_size=6, unique=True)


@seeded
@given(TOKENS, TOKENS, st.booleans())
def test_matching_is_one_to_one_keeps_exact_matches_and_ignores_order(wanted, offered, strict):
    def matched(wanted, offered):
        found = zip(wanted, match_texts(wanted, offered, strict), strict=True)
        return {token: offered[index] for token, index in found if index is not None}

    found = matched(wanted, offered)
    assert len(set(found.values())) == len(found)
    assert all(found[token] == token for token in set(wanted) & set(offered))
    assert matched(wanted[::-1], offered[::-1]) == found


def with_capacity(model, patch, **capacity):
    patch.setattr(model.backend, "capacity", replace(model.backend.capacity, **capacity))


CAPACITIES = st.fixed_dictionaries(
    {
        "batch_bytes": st.sampled_from([1, 10**5, 10**8]),
        "pass_tokens": st.integers(1, 200),
        "head_rows": st.integers(2, 9),
        "steps_ahead": st.integers(1, 5),
    }
)
WORDS = st.text("abc", min_size=1, max_size=6)


@settings(seeded, max_examples=12)
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5), CAPACITIES, st.randoms())
def test_swapping_sides_negates_a_vector_in_any_order_and_batch(model, texts, capacity, random):
    scales = dlm.measure_scales(model, ["Some text to measure by."], [2])

    def vector(pairs):
        given = [dlm.Pair(prompt="Go.", chosen=chosen, rejected=rejected) for chosen, rejected in pairs]
        return dlm.extract(model, given, scales, "mean", "mean").directions[0].direction

    pairs = [(chosen + "X", rejected + "y") for chosen, rejected in texts]
    expected = vector(pairs)
    with pytest.MonkeyPatch.context() as patch:
        with_capacity(model, patch, **capacity)
        np.testing.assert_allclose(-vector([p[::-1] for p in random.sample(pairs, len(pairs))]), expected, atol=1e-4)
