import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import dlm
from dlm.engine.reading import read_states
from dlm.engine.request import Request
from dlm.files.corpora import TRAITS, probes, scale_texts

PAIRS = [
    {"prompt": "How was it?", "chosen": "AAA BBB CAB", "rejected": "xxx yyy zxy"},
    {"chosen": "ABC", "rejected": "xyz"},
    {
        "prompt": "And then, a good deal later?",
        "chosen": "CAB BAC ABBA CAB BAC AB",
        "rejected": "zxy yxz xyyx zxy",
    },
]


def direction(outcome):
    return np.array(outcome.json["directions"][0]["direction"])


def test_the_vector_is_the_mean_over_reply_tokens_of_a_plain_pass(cli, checkpoint, jsonl, model):
    reference = transformers.AutoModelForCausalLM.from_pretrained(checkpoint())

    @torch.no_grad()
    def pooled(pair, side):
        ids = model.tokenizer.encode_reply(pair.get("prompt", ""), pair[side]).ids
        states = reference(torch.tensor([ids]), output_hidden_states=True).hidden_states[3][0]
        return states[-len(pair[side]) :].mean(0).numpy()

    expected = np.mean([pooled(pair, "chosen") - pooled(pair, "rejected") for pair in PAIRS], axis=0)
    found = direction(cli("extract", jsonl(PAIRS), "-m", checkpoint(), "--method", "mean", "--pool", "mean", "--json"))
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected), atol=1e-4)


def test_batch_size_and_padding_do_not_change_the_vector(model, monkeypatch):
    def vector():
        pairs = dlm.PairSet([dlm.Pair(**pair) for pair in PAIRS])
        return dlm.run_extract(dlm.Workbench(model), pairs).directions[0].direction

    batched = vector()
    monkeypatch.setattr(model.backend, "capacity", replace(model.backend.capacity, batch_bytes=1))
    np.testing.assert_allclose(vector(), batched, atol=1e-4)


def test_a_pair_of_only_sinks_is_left_out_and_named(model):
    pairs = [dlm.Pair(prompt="Go.", chosen=chosen, rejected=rejected) for chosen, rejected in ("Aa", "Bb", "Cc", "Dd")]
    sides = [model.tokenizer.encode_example("Go.", text) for pair in pairs for text in (pair.chosen, pair.rejected)]
    requests = [Request(tuple(side.ids), start=side.start) for side in sides]
    norms = np.array([np.linalg.norm(states) for _, states in sorted(read_states(model, requests, [2]))])
    scale = dlm.Workbench(model).scales([2])[2]

    def extracted(pairs, sinks_above):
        return dlm.extract(model, pairs, {2: scale.model_copy(update={"full_norm": sinks_above / 5})}, "mean")

    found, sunk = extracted(pairs, np.sort(norms)[-2:].mean()), norms.argmax() // 2
    others = extracted(pairs[:sunk] + pairs[sunk + 1 :], 2 * norms.max())
    assert (found.sink_pairs, others.sink_pairs) == ([sunk], [])
    np.testing.assert_allclose(found.directions[0].direction, others.directions[0].direction, atol=1e-5)
    with pytest.raises(dlm.DlmError, match="attention-sink"):
        extracted(pairs, 0)


def test_all_layers_in_one_pass_equal_each_alone(cli, checkpoint, jsonl):
    arguments = ["extract", jsonl(PAIRS), "-m", checkpoint(), "--json", "--layer"]
    every = cli(*arguments, "all").json
    assert [found["layer"] for found in every["directions"]] == [0, 1, 2, 3]
    assert (every["kind"], every["version"], every["n_pairs"]) == ("vector", 1, 3)
    np.testing.assert_allclose(every["directions"][1]["direction"], direction(cli(*arguments, "1")), atol=1e-4)


def test_a_bfloat16_checkpoint_gives_a_finite_vector(cli, checkpoint, jsonl):
    folder = checkpoint("gemma2", dtype=torch.bfloat16)
    found = direction(cli("extract", jsonl(PAIRS), "-m", folder, "--dtype", "bfloat16", "--json"))
    assert np.linalg.norm(found) == pytest.approx(1)


def test_the_summary_names_the_pair_that_pulls_the_other_way(cli, checkpoint, jsonl):
    swapped = {"chosen": "xyz \x1b[2J[red]", "rejected": "ABC \x1b[2J[red]"}
    shown = cli("extract", jsonl([*PAIRS, *PAIRS, swapped]), "-m", checkpoint(), "--layer", 0).out
    assert "6 of 7" in shown
    assert "line 7" in shown
    assert r"\x1b[2J[red]" in shown


def test_states_need_no_model_and_never_replace_an_earlier_file(cli):
    np.savez("s.npz", chosen=[[3.0, 4.0]], rejected=[[0.0, 0.0]])
    for _ in range(2):
        [found] = cli("extract", "--states", "s.npz", "--layer", 7, "--json").json["directions"]
    assert (found["layer"], found["direction"], found["scale_clean"]) == (7, [0.6, 0.8], None)
    assert sorted(path.name for path in Path("data").iterdir()) == ["s-2.vector.json", "s.vector.json"]


@pytest.mark.parametrize(
    "marks",
    [
        {"tags": {"policy": "safety"}},
        {"Tags": {" Policy ": "SAFETY"}},
        {"tags": {"policy": ["tone", "safety"]}},
        {"tags": ["tone", "policy:safety"]},
        {"tags": ["policy", "safety"]},
        {"tags": "tone, Policy = Safety"},
        {"tags": "policy: [tone, safety]"},
        {"tags": '{"policy": "safety"}'},
        {"tags": [{"value": "safety", "key": "policy"}]},
        {"tags": "safety-policy"},
        {"tags": "ｐｏｌｉｃｙ： saf\u200bety"},
        {"policy": "safety"},
        {"tags": '[{"key": "policy", "value": "safety"}]'},
        {"tags": "policy: tone; safety"},
        {"chosen": [{"role": "assistant", "content": "No.", "tags": {"policy": "safety"}}]},
        {"metadata": {"tags": {"policy": "safety"}}},
    ],
)
def test_safety_data_is_refused_before_a_model_loads(refused, jsonl, marks):
    assert "line 2: tagged `policy: safety`" in refused("extract", jsonl([PAIRS[0], PAIRS[1] | marks]), "-m", "./none")


def test_safety_data_is_refused_in_arrays_and_in_python(refused):
    np.savez("s.npz", chosen=[[1.0]], rejected=[[0.0]], tags=["policy: safety"])
    assert "policy: safety" in refused("extract", "--states", "s.npz")
    with pytest.raises(dlm.DlmError, match="policy: safety"):
        dlm.Pair(chosen="a", rejected="b", tags={"policy": "safety"})


def test_other_uses_of_those_words_pass(jsonl):
    pair = {
        "chosen": "Our policy: safety first.",
        "rejected": "No.",
        "tags": {"policy": "tone", "topic": "safety"},
    }
    assert len(dlm.PairSet.read(jsonl([pair])).pairs) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"chosen": "a", "rejected": "b"}\n\n{"chosen": "a",\n', "line 3: broken JSON"),
        (b'{"chosen": "a"}', "line 1: `rejected` is missing"),
        (b'{"chosen": " ", "rejected": "b"}', "`chosen` is empty"),
        (b'{"chosen": 3, "rejected": "b"}', "`chosen` should be a valid string"),
        (b'{"chosen": "a", "Chosen": "c", "rejected": "b"}', "appears twice"),
        (b'{"chosen": "a", "rejected": "b"}\n{"chosen": "caf\xe9"}', "line 2 is not UTF-8"),
        (b'{"chosen": "a", "rejected": "a"}', "the same in every pair"),
        (b'{"chosen": "a", "rejected": "%s"}' % (b"b" * 600), "line 1: the pair needs"),
        (b"[" * 100_000, "nested more than 100"),
        (b"\n", "no pairs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_pairs(refused, checkpoint, content, cause):
    Path("bad.jsonl").write_bytes(content)
    assert cause in refused("extract", "bad.jsonl", "-m", checkpoint())


def test_bad_models_layers_and_outputs(refused, checkpoint, jsonl):
    pairs = jsonl(PAIRS)
    shutil.copytree(checkpoint(), "copy")
    assert "0 to 3" in refused("extract", pairs, "-m", "copy", "--layer", 4)
    assert "also an input" in refused("extract", pairs, "-m", "copy", "-o", pairs)
    assert "cannot write" in refused("extract", pairs, "-m", "./none", "-o", pairs / "below-a-file.json")
    assert "not a model folder" in refused("extract", pairs, "-m", "./none")
    assert "could not be fetched" in refused("extract", pairs, "-m", "not a/valid/name")

    weights = {name: tensor.clone() for name, tensor in load_file("copy/model.safetensors").items()}
    weights["model.layers.0.mlp.up_proj.weight"][0, 0] = torch.nan
    save_file(weights, "copy/model.safetensors")
    assert "non-finite" in refused("extract", pairs, "-m", "copy")
    del weights["model.layers.0.mlp.up_proj.weight"]
    save_file(weights, "copy/model.safetensors")
    assert "up_proj" in refused("extract", pairs, "-m", "copy", "--backend", "torch")
    Path("copy/model.safetensors").write_bytes(Path("copy/model.safetensors").read_bytes()[:-9])
    assert "cut short" in refused("extract", pairs, "-m", "copy")
    Path("copy/model.safetensors").unlink()
    assert "no safetensors weights" in refused("extract", pairs, "-m", "copy")


def test_a_file_saved_on_windows_reads_the_same(jsonl, tmp_path):
    lines = [json.dumps({name.title(): value for name, value in pair.items()}) for pair in PAIRS]
    (tmp_path / "windows.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    clean, windows = (dlm.PairSet.read(path).pairs for path in (jsonl(PAIRS), tmp_path / "windows.jsonl"))
    assert [p.model_dump(exclude={"source"}) for p in windows] == [p.model_dump(exclude={"source"}) for p in clean]


def test_s_does_not_depend_on_the_length_of_the_text(smol):
    short = dlm.measure_scales(smol.model, [" ".join(text.split()[:8]) for text in scale_texts()], [15])[15]
    assert short.scale_clean == pytest.approx(smol.scales([15])[15].scale_clean, rel=0.15)
    assert short.scale_with_sinks > 2 * short.scale_clean


@pytest.mark.parametrize("italian", [False, True])
def test_the_corpora_are_complete_and_matched_in_length(italian):
    for trait in TRAITS:
        pairs = dlm.PairSet.bundled(trait, italian).pairs
        assert len({pair.chosen for pair in pairs}) >= 48
        assert abs(np.mean([len(pair.chosen.split()) - len(pair.rejected.split()) for pair in pairs])) < 1
    for chat in (False, True):
        assert len({probe for alt in (False, True) for probe in probes(chat, italian, alt).values()}) == 64
