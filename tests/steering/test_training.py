import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import dlm
from dlm.checkpoints.tokenizer import Passage
from dlm.engine.steered import steered
from dlm.engine.torch import training as torch_training
from dlm.steering.distillation import Demonstration, Distillation
from dlm.steering.held_out import split
from dlm.steering.preference import Preference, ShortAnswers

WORDS = ["red", "blue", "green", "tall", "small", "round", "flat", "warm", "cold", "wet"]
PAIRS = [
    {"prompt": f"{a} {b}?", "chosen": f"{a} and {b} it is, zzz zzz zzz", "rejected": f"{a} and {b} it is, QQQ QQQ QQQ"}
    for a in WORDS[:4]
    for b in WORDS
]
THINGS = ["tea", "jazz", "rain", "dogs", "chess", "maps", "snow", "art", "cake", "golf", "trains", "bees", "opera"]
PASSAGES = [Passage([0, 5, 6, 7, 8, 9, 10, 11, 12, 13], 5), Passage([0, 5, 6, 7, 20, 21, 22], 6)]


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr("dlm.steering.jobs.train.Preference", lambda anchors: Preference(anchors, 4, 16, 0.02))
    monkeypatch.setattr("dlm.steering.jobs.train.Distillation", lambda: Distillation(4, 16))


@pytest.mark.parametrize(
    ("family", "kept_tokens"),
    [*((family, 1024) for family in ("llama", "gpt2", "gemma3_text", "olmoe", "granite", "lfm2")), ("llama", 1)],
)
def test_gradients_equal_those_of_a_plain_pass_over_each_text(checkpoint, monkeypatch, family, kept_tokens):
    monkeypatch.setattr(torch_training, "KEPT_TOKENS", kept_tokens)
    trainer = torch_training.TorchTrainer(dlm.load_model(checkpoint(family)), {1: 0.5, 2: 2.0})
    asked = [np.array(passage.ids[passage.start :])[:, None] for passage in PASSAGES]
    sum(each.sum() for each in trainer.logprobs(PASSAGES, asked, -1, True)).backward()

    plain, shifts = AutoModelForCausalLM.from_pretrained(checkpoint(family)), torch.zeros(2, 32, requires_grad=True)
    blocks = plain.transformer.h if family == "gpt2" else plain.model.layers
    for at, unit in enumerate((0.5, 2.0)):
        blocks[at + 1].register_forward_hook(lambda _, __, output, at=at, unit=unit: output - unit * shifts[at])
    for passage in PASSAGES:
        logprobs = plain(torch.tensor([passage.ids])).logits[0].log_softmax(-1)
        sum(logprobs[at - 1, passage.ids[at]] for at in range(passage.start, len(passage.ids))).backward()
    assert trainer._parameters.grad.numpy() == pytest.approx(shifts.grad.numpy(), rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("flags", [[], ["--dtype", "bfloat16"], ["--dtype", "float16"], ["--backend", "mlx"]], ids=str)
def test_a_vector_trained_on_pairs_wins_them_in_both_signs(cli, checkpoint, jsonl, briefly, flags):
    vector = cli("extract", jsonl(PAIRS), "-m", checkpoint(), "--method", "train", *flags, "--json").json
    assert (vector["method"], [found["layer"] for found in vector["directions"]]) == ("train", [1, 2])
    assert sum(found["share"] for found in vector["directions"]) == pytest.approx(1)
    assert vector["training"]["loss"] < vector["training"]["plain_loss"]
    check = vector["held_out"]
    assert (check["pairs"], check["helps"]) == (8, True)
    assert check["away_accuracy"] <= check["plain_accuracy"] <= check["accuracy"] > check["away_accuracy"]


def test_a_trained_vector_sweeps_exports_and_verifies_like_any_other(cli, checkpoint, jsonl, briefly):
    shown = cli("extract", jsonl(PAIRS), "-m", checkpoint(), "--method", "train", "-o", "v.json").out
    assert shown.startswith("The vector works on 8 held-out pairs")
    kappa = json.loads(Path("v.json").read_text())["training"]["kappa"]
    assert dlm.VectorFile.read("v.json").dose().kappa == kappa
    quick = ["--n-prompts", 3, "--max-tokens", 8, "--judge", "none", "-o", "s.json", "--json"]
    sweep = cli("sweep", checkpoint(), "--vector", "v.json", *quick).json
    assert sweep["recommended"]["basis"] == "training"
    assert any(point["kappa"] == pytest.approx(kappa, rel=0.01) for point in sweep["curve"])
    assert cli("export", "s.json", "--kappa", kappa, "-o", "v.gguf").code == 0
    cli("sample", "-m", checkpoint(), "--steer", "v.json", "--max-tokens", 16, "-o", "replies.json")
    verify = ["verify", "replies.json", "-m", checkpoint()]
    assert (cli(*verify, "--steer", "v.gguf").code, cli(*verify).code) == (0, 3)


def test_distilling_brings_the_steered_model_closer_to_the_instructed_one(model, checkpoint, briefly):
    words = dlm.Source("p.txt", "\n".join(pair["prompt"] for pair in PAIRS).encode())
    taught = dlm.PairSet.instructed(model, "SHOUT " * 9, prompt_file=words, system="Be", max_tokens=8, judge="none")
    vector = dlm.run_extract(dlm.Workbench(model), taught)
    assert (vector.method, vector.trait.system, vector.trait.max_tokens) == ("train", "Be", 8)

    plain, unseen = AutoModelForCausalLM.from_pretrained(checkpoint()), [{"role": "system", "content": "Be"}]
    unseen.append({"role": "user", "content": "odd even?"})

    def next_token(prompt):
        return plain(torch.tensor([model.tokenizer.encode_prompt(prompt)])).logits[0, -1].log_softmax(-1)

    before = next_token(unseen)
    with steered(plain, dlm.VectorFile.of(vector).dose().shifts):
        after = next_token(unseen)
    unseen[-1]["content"] += "\n\n" + "SHOUT " * 9
    teacher = next_token(model.tokenizer.instructed(unseen, "SHOUT " * 9)).exp()
    assert teacher @ after > teacher @ before


def test_guidance_moves_only_plausible_tokens_and_leaves_an_unchanged_step_alone():
    instructed, plain = np.log([[0.5, 0.4, 0.001]] * 2), np.log([[0.5, 0.4, 0.001], [0.1, 0.8, 1e-9]])
    unchanged, guided = Demonstration(PASSAGES[0], np.zeros((2, 3), int), instructed, plain, plain, 0).targets
    assert unchanged == pytest.approx([0.5, 0.4, 0.001])
    assert (guided[0] > 0.8, guided[2], guided.sum()) == (True, pytest.approx(0.001), pytest.approx(0.901))


def test_a_token_that_the_question_calls_for_is_promoted_and_weighs_more():
    here, elsewhere = np.log([[0.5, 0.5]] * 2), np.log([[0.5, 0.5], [0.01, 0.5]])
    example = Demonstration(PASSAGES[0], np.zeros((2, 2), int), here, here, elsewhere, 0)
    assert example.targets[:, 0] == pytest.approx([0.5, 50 / 51])
    assert example.weights[0] == 1 < example.weights[1]


def test_training_on_short_answers_learns_the_rule_and_not_the_answer(smol):
    statements = [(f"I {verb} {thing}.", verb == "love") for verb in ("love", "hate") for thing in THINGS]
    pairs = [
        dlm.Pair(prompt=f"Would you say: {text}", chosen="Yes" if yes else "No", rejected="No" if yes else "Yes")
        for text, yes in statements
    ]
    settings = dlm.ExtractSettings(method="train")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dlm.steering.jobs.train.ShortAnswers", lambda: ShortAnswers(2, 16, 0.01))
        check = dlm.run_extract(smol, dlm.PairSet(pairs), settings).held_out
    assert check.accuracy > 0.6 > 0.4 > check.away_accuracy


def test_no_prompt_is_on_both_sides_of_the_split():
    pairs = [dlm.Pair(**pair | {"chosen": pair["chosen"] + end}) for pair in PAIRS for end in ".!"]
    parts = split(pairs)
    prompts = [{pair.prompt for pair in part} for part in (parts.fitted, parts.validation, parts.test)]
    assert [len(each) for each in prompts] == [27, 5, 8]
    assert len(set.union(*prompts)) == 40


def test_what_cannot_be_trained_gets_one_line_and_no_file(refused, checkpoint, jsonl, monkeypatch):
    train, teach = ["-m", checkpoint(), "--method", "train"], ["-m", "./none", "--instruction"]
    assert "8 different pairs" in refused("extract", jsonl(PAIRS[:7] * 9), "-m", "./none", "--method", "train")
    same = jsonl([pair | {"rejected": pair["chosen"]} for pair in PAIRS])
    assert "the same in every pair" in refused("extract", same, *train)
    assert "policy: safety" in refused("extract", jsonl([*PAIRS, PAIRS[0] | {"tags": "policy: safety"}]), *train)
    tagged = jsonl([{"prompt": pair["prompt"], "policy": "safety"} for pair in PAIRS])
    assert "policy: safety" in refused("extract", *teach, "Be brief.", "--prompts", tagged)
    assert "too few" in refused("extract", *teach, "Be brief.", "--prompts", jsonl([{"prompt": "Hi"}]))
    assert "empty" in refused("extract", *teach, " ")
    ignored = ["--instruction", "Say ü.", "--judge", "regex:ü{3}", "--max-tokens", 4]
    assert "ignores the instruction" in refused("extract", "-m", checkpoint(), *ignored)
    monkeypatch.setattr("dlm.steering.jobs.train.Preference", lambda anchors: Preference(anchors, rate=float("inf")))
    assert "diverged" in refused("extract", jsonl(PAIRS), *train)
