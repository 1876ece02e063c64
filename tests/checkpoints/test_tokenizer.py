"""Vocabularies and templates as real checkpoints have them."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from mock_server import chat

import dlm
from dlm.checkpoints.templates import holds_a_thought, past_thinking
from dlm.engine.loading import tokenizer_of

THINKERS = ["thinking_switch", "open_thought"]
EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
THINK = ["--template-args", '{"enable_thinking": true}']


def test_a_chat_prompt_has_one_start_token_and_so_has_a_raw_one(checkpoint):
    templated, raw = (tokenizer_of(checkpoint(), dlm.Runtime(raw=raw)) for raw in (False, True))
    assert templated.inner.decode(templated.encode_prompt("Hi")) == "<s>user: Hi</s>assistant:"
    assert raw.inner.decode(raw.encode_prompt("Hi")) == "<s>Hi"


@pytest.mark.parametrize("name", ["sentencepiece", "byte_level", "openai-community/gpt2", "google/flan-t5-small"])
def test_tokens_spell_their_text(checkpoint, name):
    tokenizer = tokenizer_of(name if "/" in name else checkpoint(sentencepiece=name == "sentencepiece"), dlm.Runtime())
    text = "a café on the hill" + " in Ġnejna 散\n" * ("t5" not in name)
    assert tokenizer.bytes_of(tokenizer.encode_text(text, start_token=False)).decode().lstrip() == text


def test_a_sentencepiece_reply_keeps_every_log_probability(cli, checkpoint):
    folder = checkpoint(sentencepiece=True, ascii_only=True, initializer_range=0.3)
    records = cli("sample", "-m", folder, "--max-tokens", 8, "-o", "s.json", "--json").json["records"]
    assert any(token["token"].startswith(" ") for record in records for token in record["tokens"])
    verdict = cli("verify", "s.json", "-m", folder, "--text-only-matching", "--json").json
    assert verdict["verdict"] == "PASS"
    assert verdict["n_compared"] == sum(len(record["tokens"]) for record in records)


def test_a_template_s_date_is_fixed_and_a_sample_records_it(cli, checkpoint):
    folder = checkpoint(chat="date_and_tools", ascii_only=True, initializer_range=0.3)
    tokenizer = tokenizer_of(folder, dlm.Runtime())
    assert "Thursday, 01.01.26" in tokenizer.render("Hi")
    arguments = json.dumps({"template_date": "2024-02-29", "tools": [{"name": "clock"}]})
    for flags, said in (
        ([], "Thursday, 01.01.26. user"),
        (["--template-args", arguments], '29.02.24. Tools: [{"name"'),
    ):
        sample = cli("sample", "-m", folder, "--max-tokens", 4, *flags, "-o", "s.json", "--json").json
        assert said in tokenizer.inner.decode(sample["records"][0]["prompt_ids"])
        assert cli("verify", "s.json", "-m", folder, "--json").json["mean_difference"] < 1e-4


@pytest.mark.parametrize("template", THINKERS)
def test_extract_reads_the_answer_and_not_a_thought(checkpoint, template):
    tokenizer = tokenizer_of(checkpoint(chat=template), dlm.Runtime())
    for reply in ("Yes.", "<think>Hm.</think>\nYes.", "Hm.</think>Yes."):
        passage = tokenizer.encode_example("Hi", reply)
        assert tokenizer.inner.decode(passage.ids[: passage.start]).endswith(f"assistant:{EMPTY_THOUGHT}")
        assert tokenizer.inner.decode(passage.ids[passage.start :]) == "Yes."


def test_a_sweep_calibrates_on_the_answer_unless_asked_for_thoughts(cli, checkpoint):
    def thinking(template, *flags):
        quick = ["--random", 0, "--kappas", 1, "--n-prompts", 1, "--max-tokens", 1, "--judge", "none", "--json"]
        return cli("sweep", checkpoint(chat=template), *quick, *flags).json["thinking"]

    assert [thinking(template) for template in THINKERS] == [False, False]
    assert thinking("open_thought", *THINK)


def test_a_thought_that_the_model_opens_by_itself_is_closed_too(checkpoint, tmp_path):
    folder, tokens = checkpoint(chat="strips_thoughts"), tiny.tokenizer("strips_thoughts")
    assert dlm.load_model(folder).tokenizer.render_for_answer("Hi").endswith("assistant:")
    module = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    prompt = tokens.apply_chat_template([{"role": "user", "content": "Say something."}], add_generation_prompt=True)
    state = module.model(torch.tensor([prompt["input_ids"]])).last_hidden_state[0, -1]
    module.lm_head.weight[tokens.convert_tokens_to_ids("<think>")] = state
    for part in (module, tokens):
        part.save_pretrained(tmp_path)
    tokenizer = dlm.load_model(str(tmp_path)).tokenizer
    assert tokenizer.render_for_answer("Hi") == tokenizer.render("Hi") + "<think></think>"


def test_align_scores_samples_under_their_own_prompts_and_typed_texts_as_answers(cli, checkpoint):
    folder = checkpoint(chat="thinking_switch", ascii_only=True)

    def prompt(*texts):
        pair = cli("align", *texts, "-m", folder, "--encoder", "none", "--json").json["pairs"][0]
        return "".join(pair["target_tokens"]).partition("assistant:")[2]

    for name, flags in (("on.json", []), ("off.json", ["--template-args", '{"enable_thinking": false}'])):
        cli("sample", "-m", folder, "--prompt", "Hi", "--max-tokens", 2, "-o", name, *flags)
    assert [EMPTY_THOUGHT in prompt(name, name) for name in ("on.json", "off.json")] == [False, True]
    assert prompt("Yes", "No") == f"{EMPTY_THOUGHT}Yes"
    assert prompt("<think>a</think>Yes", "No") == "<think>a</think>Yes"


def test_sample_leaves_thinking_as_a_server_would(cli, checkpoint):
    def prompt(template, *flags):
        sample = cli("sample", "-m", checkpoint(chat=template), "--prompt", "Hi", "--max-tokens", 1, "--json", *flags)
        return tiny.tokenizer(template).decode(sample.json["records"][0]["prompt_ids"]).partition("assistant:")[2]

    assert [prompt(template) for template in THINKERS] == ["", "<think>\n"]
    assert prompt("thinking_switch", "--template-args", '{"enable_thinking": false}') == EMPTY_THOUGHT


@pytest.mark.parametrize(
    ("ending", "closed"),
    [
        ("<|assistant|><think>", "</think>"),
        ("<|start|>assistant", "<|channel|>final<|message|>"),
        (EMPTY_THOUGHT, ""),
        ("what is <think>? assistant:", ""),
    ],
)
def test_open_thoughts_are_closed(ending, closed):
    assert past_thinking(ending) == ending + closed


def test_an_empty_block_is_no_thought():
    assert [holds_a_thought(text) for text in (f"{EMPTY_THOUGHT}Hi", "<think>\nHm", "Hi")] == [False, True, False]


def test_template_args_go_to_an_endpoint_and_bad_ones_are_named(cli, refused, serve, checkpoint):
    server = serve(lambda path, body: chat())
    record = cli("sample", "-m", "m", "--endpoint", server.url, "--prompt", "Hi", *THINK, "--json").json["records"][0]
    assert record["request"]["chat_template_kwargs"] == {"enable_thinking": True}
    for flags in (["--template-args", "[1]"], ["--template-args", "{'a': 1}"], [*THINK, "--raw"]):
        assert cli("sample", "-m", checkpoint(), *flags).code == 2
    assert "has no chat template" in refused("sample", "-m", checkpoint(chat=None), *THINK)
    assert "not a date" in refused("sample", "-m", checkpoint(), "--template-args", '{"template_date": 3}')


def test_a_wrapper_s_template_may_be_in_its_processor_s_file(checkpoint, tmp_path):
    folder = Path(shutil.copytree(checkpoint("mistral3", chat=None), tmp_path / "wrapper"))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": tiny.TEMPLATES["plain"]}))
    assert tokenizer_of(str(folder), dlm.Runtime()).render("Hi") == "<s>user: Hi</s>assistant:"
