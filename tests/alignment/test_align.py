import json
import random
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

import dlm
from dlm.alignment.attribution import Contrast
from dlm.alignment.pairing import pair_tokens
from dlm.alignment.schema import Link
from dlm.alignment.tokens import Side
from dlm.alignment.words import words_of

GPT2, T5, SMOL = "openai-community/gpt2", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
MANAGER = dlm.TextPair("he was very tired.", "that she was exhausted.", "The manager said")
TEACHER = dlm.TextPair(
    "Der Lehrer ist hier.", "Die Lehrerin ist hier.", "translate English to German: The teacher is here."
)
HARD_TEXTS = [
    "He said 你好",
    "मुझे बिल्लियाँ पसंद हैं",
    "ok 👩‍👩‍👧 😀",
    "Łódź , où  est l' été ?",
    "Hello . This is\nan example ",
]


@pytest.fixture(scope="module")
def explainers():
    return {name: dlm.Explainer(name, weights=name != SMOL) for name in (GPT2, T5, SMOL)}


def links(target, contrast):
    return {(link.target, link.contrast) for link in dlm.run_align([dlm.TextPair(target, contrast)]).word_links}


def steps(explainer, pair, **settings):
    return dlm.run_align(
        [pair], dlm.AlignSettings(**{"encoder": "none", "alignments": "position"} | settings), explainer
    ).steps


def test_the_italian_example():
    found = links("I soldati della pace ONU", "Le forze militari di pace delle Nazioni Unite")
    assert {("I", "Le"), ("della", "di"), ("pace", "pace")} <= found
    assert found & {("soldati", "forze"), ("soldati", "militari")}
    assert found & {("ONU", "Nazioni"), ("ONU", "Unite")}


def test_the_strong_link_wins_and_words_may_stay_alone(explainers):
    found = links(MANAGER.target, MANAGER.contrast)
    assert {("he", "she"), ("tired", "exhausted")} <= found
    assert ("he", "that") not in found
    paired = steps(explainers[GPT2], MANAGER, encoder="sentence-transformers/LaBSE", alignments="auto")
    assert (paired[0].target_index, paired[0].contrast_index, paired[0].origin) == (3, 4, "auto")


def test_unrelated_texts_and_lone_words_get_almost_no_links():
    assert len(links("The cat sleeps", "Quarterly revenue fell")) <= 1
    assert links("cats", "big black dogs") <= {("cats", "dogs")}


def test_a_misspelt_word_does_not_vanish():
    [pair] = dlm.run_align([dlm.TextPair("Ds ist en Test .", "This is a test .")]).pairs
    assert [word.text for word in pair.target_words] == ["Ds", "ist", "en", "Test", "."]


def test_long_texts_are_aligned_whole():
    words = " ".join(pair.chosen for pair in dlm.PairSet.bundled("tone").pairs).split()[:600]
    settings = dlm.AlignSettings(already_split=True)
    same = dlm.run_align([dlm.TextPair(" ".join(words), " ".join(words))], settings)
    assert same.linked_words() == [{(i, i) for i in range(600)}]
    [shouted] = dlm.run_align([dlm.TextPair(" ".join(words), " ".join(words).title())], settings).linked_words()
    assert sum((i, i) in shouted for i in range(500, 600)) > 90


def test_a_batch_keeps_its_order_and_matches_single_runs():
    pairs = [
        dlm.TextPair(" ".join(p.chosen.split()[: 2 + i]), p.rejected)
        for i, p in enumerate(dlm.PairSet.bundled("formal").pairs[:12])
    ]
    random.Random(0).shuffle(pairs)
    single = [dlm.run_align([pair]).linked_words()[0] for pair in pairs]
    differing = sum(len(a ^ b) for a, b in zip(dlm.run_align(pairs).linked_words(), single, strict=True))
    assert differing <= 2  # In bfloat16 a link at the threshold can fall either way.


def test_words_in_any_script():
    assert [word.text for word in words_of("我喜欢猫 cats!")] == ["我", "喜", "欢", "猫", "cats", "!"]
    assert len(words_of(HARD_TEXTS[1])) == 4
    assert [word.text for word in words_of(HARD_TEXTS[2])] == ["ok", "👩‍👩‍👧", "😀"]


def test_pharaoh_in_and_out(cli, refused):
    Path("texts").write_text("the red house ||| la casa rossa\ngood morning ||| buona mattina\n")
    Path("gold").write_text("1-1 2-3 3-2\n1-1 2-2 1p2\n")
    outcome = cli("align", "--bitext", "texts", "--pharaoh", "--gold", "gold")
    assert outcome.out == "0-0 1-2 2-1\n0-0 1-1\n"
    assert ("counting from 1" in outcome.err, "error rate: 0.00%" in outcome.err) == (True, True)
    assert "not there" in refused("align", "--bitext", "texts", "--gold", "gold", "--gold-base", 0)
    Path("texts").write_text("a ||| b\nc |||  \n")
    assert "texts, line 2: the contrast is empty" in refused("align", "--bitext", "texts")


@pytest.mark.parametrize("name", [GPT2, T5, SMOL])
def test_no_character_is_lost_to_any_tokenizer(explainers, name):
    for text in HARD_TEXTS:
        side = explainers[name].side(dlm.TextPair(text, text, "Say:"), text)
        assert all(side.covering((place, place + 1)) for place in range(len(text)))
        assert "\ufffd" not in "".join(side.labels)


def test_a_chat_prompt_has_one_start_and_only_the_reply_is_scored(explainers):
    side = explainers[SMOL].side(dlm.TextPair("Yes", "No", "Is it?"), "Yes")
    assert "".join(side.labels).endswith("Is it?<|im_end|>\n<|im_start|>assistant\nYes")
    assert (side.labels[:2], side.labels[side.start :]) == (["<|im_start|>", "system"], ["Yes"])


def test_a_prompt_with_a_trailing_space_may_be_repeated_in_the_texts(explainers):
    for target, contrast in (("I like cats", "I like dogs"), ("cats", "dogs")):
        [step] = steps(explainers[GPT2], dlm.TextPair(target, contrast, "I like "))
        assert (step.target_index, step.target_token, step.contrast_token) == (2, " cats", " dogs")


def test_candidates_go_to_the_untaken_then_the_strongest_then_the_leftmost():
    side = Side([0, 1, 2, 3], list("^abc"), [None, (0, 1), (1, 2), (2, 3)], 1)

    def link(i, j, score):
        spans = {"target_span": (i, i + 1), "contrast_span": (j, j + 1)}
        return Link(target="", contrast="", target_word=i, contrast_word=j, score=score, **spans)

    found = pair_tokens(side, side, "auto", [link(0, 0, 0.6), link(0, 2, 0.9), link(1, 2, 0.9), link(1, 1, 0.5)])
    assert found == {1: (3, "auto"), 2: (2, "auto"), 3: (3, "filled")}
    assert pair_tokens(side, side, [(0, 0), (1, 3), (1, 2)])[1] == (2, "given")


def test_lists_are_checked_and_gaps_are_marked(cli, refused, jsonl):
    arguments = ["align", "cats", "big dogs", "--prompt", "I like", "--tokenizer", GPT2, "--encoder", "none"]
    assert "2:' big' 3:' dogs'" in refused(*arguments, "--alignments", "[[2,99]]")
    assert "no prefix" in refused(*arguments, "--alignments", "[[2,0]]")
    records = [
        {"prompt": "I like", "target": "big cats", "contrast": "a big dog", "alignments": [[3, j]]} for j in (4, 3)
    ]
    outcome = cli("align", "--pairs", jsonl(records), "--tokenizer", GPT2, "--encoder", "none", "--json")
    found = [(step["pair"], step["contrast_index"], step["origin"]) for step in outcome.json["steps"]]
    assert found == [(0, 2, "filled"), (0, 4, "given"), (1, 2, "filled"), (1, 3, "given")]
    assert "Warning" in outcome.err


def test_scores_and_saliency_equal_a_plain_computation(explainers):
    explainer, given = explainers[GPT2], [(3, 4), (4, 5), (5, 6), (6, 6), (7, 7)]
    module = explainer.model.module
    target, contrast = (explainer.side(MANAGER, text).ids for text in (MANAGER.target, MANAGER.contrast))
    own = steps(explainer, MANAGER, alignments=given)
    for step, other in zip(
        steps(explainer, MANAGER, alignments=given, prefix="shared", attribute="saliency"), own, strict=True
    ):
        i, j = step.target_index, step.contrast_index
        inputs = module.transformer.wte(torch.tensor([target[:i]])).requires_grad_()
        probabilities = module(inputs_embeds=inputs).logits[0, -1].softmax(-1)
        score = probabilities[target[i]] - probabilities[contrast[j]]
        assert step.contrast_prob_diff == pytest.approx(score.item(), abs=1e-4)
        assert step.attribution == pytest.approx(
            torch.autograd.grad(score, inputs)[0][0].norm(dim=-1).tolist(), abs=1e-4
        )
        after_its_own = module(torch.tensor([contrast[:j]])).logits[0, -1].softmax(-1)[contrast[j]]
        assert other.contrast_prob == pytest.approx(after_its_own.item(), abs=1e-4)


@pytest.mark.parametrize(("name", "pair"), [(GPT2, MANAGER), (T5, TEACHER)])
def test_own_gradients_agree_with_finite_differences(explainers, name, pair):
    explainer = explainers[name]
    target, contrast = (explainer.side(pair, text) for text in (pair.target, pair.contrast))
    both = Contrast(explainer.model, target, contrast, pair_tokens(target, contrast, "position"), "own")
    inputs, baseline = both.embeddings()
    slopes = np.vecdot(both.gradients(list(both.partners))[0], inputs - baseline).sum(axis=1)
    above, below = np.subtract(*both.probabilities([1.005, 0.995]))
    np.testing.assert_allclose(slopes, (above - below) / 0.01, atol=5e-3, rtol=0.03)


@pytest.mark.parametrize("prefix", ["own", "shared"])
def test_integrated_gradients_sum_to_the_change_in_score(explainers, checkpoint, prefix):
    explainer = explainers[GPT2] if prefix == "shared" else dlm.Explainer(checkpoint(initializer_range=0.3))
    pair = dlm.TextPair("he", "it", "They said")
    for step in steps(explainer, pair, attribute="integrated_gradients", prefix=prefix):
        assert np.abs(step.attribution).sum() > 0.01
        total = sum(step.attribution) + sum(step.contrast_attribution or [])
        assert total == pytest.approx(step.contrast_prob_diff - step.baseline_score, abs=2e-3)


def save_translator(folder, tokenizer, family, **config):
    sizes = dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "d_model"), 16)
    sizes |= dict.fromkeys(
        ("encoder_layers", "decoder_layers", "encoder_attention_heads", "decoder_attention_heads"), 1
    )
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id, "forced_eos_token_id": None}
    settings = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), scale_embedding=True, **sizes | ids | config
    )
    model = transformers.AutoModelForSeq2SeqLM.from_config(settings).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def assert_matches_its_own_loss(explainer, model, source, target):
    found = steps(explainer, dlm.TextPair(target, "la casa", source), attribute="saliency")
    encoded = explainer.tokenizer.inner(source, text_target=target, return_tensors="pt")
    expected = model(**encoded).logits[0].softmax(-1).gather(1, encoded.labels.T)[:, 0]
    assert [step.probability for step in found] == pytest.approx(
        [expected[s.target_index - 1].item() for s in found], rel=1e-3
    )
    assert "".join(step.target_token for step in found[:-1]) == target


def test_marian_which_has_no_offsets_and_two_tokenizers(tmp_path):
    pieces = {"</s>", "<unk>", "<pad>"}
    for name, italian in (("source", False), ("target", True)):
        texts = [pair.chosen for pair in dlm.PairSet.bundled("tone", italian).pairs]
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_prefix=tmp_path / name, vocab_size=200, minloglevel=2
        )
        pieces |= {line.split("\t")[0] for line in (tmp_path / f"{name}.vocab").read_text().splitlines()}
    (tmp_path / "pieces.json").write_text(json.dumps({piece: index for index, piece in enumerate(sorted(pieces))}))
    tokenizer = transformers.MarianTokenizer(
        *(str(tmp_path / name) for name in ("source.model", "target.model", "pieces.json"))
    )
    model = save_translator(tmp_path / "marian", tokenizer, "marian", decoder_start_token_id=tokenizer.pad_token_id)
    assert_matches_its_own_loss(dlm.Explainer(str(tmp_path / "marian")), model, "the city", "la  città è 猫 bella")


@pytest.mark.parametrize(("family", "codes"), [("m2m_100", ("eng_Latn", "ita_Latn")), ("mbart", ("en_XX", "it_IT"))])
def test_language_codes(tmp_path, family, codes):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefghilmnorstu"]
    if family == "mbart":
        tokenizer = transformers.MBartTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    else:
        tokenizer = transformers.NllbTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=[])
    model = save_translator(tmp_path, tokenizer, family)
    assert_matches_its_own_loss(dlm.Explainer(str(tmp_path), dlm.Runtime(), *codes), model, "the cat", "il gatto")
    with pytest.raises(dlm.DlmError, match="--target-lang"):
        steps(dlm.Explainer(str(tmp_path)), TEACHER)


def test_two_samples_and_a_vector_join_the_chain(cli, checkpoint):
    weights = checkpoint(ascii_only=True)
    cli("sweep", weights, "--random", 0, "--predict", "-o", "v.json")
    for name, flags in (("plain", []), ("steered", ["--steer", "v.json", "--kappa", 2])):
        cli("sample", "-m", weights, "--prompt", "Hi", "--max-tokens", 12, "--temp", 0, *flags, "-o", f"{name}.json")
    arguments = ["align", "steered.json", "plain.json", "-m", weights, "--steer", "v.json", "--kappa", 2]
    [pair] = cli(*arguments, "--json").json["pairs"]
    shifts = [sum(word["steering_shift"] for word in pair[side]) for side in ("target_words", "contrast_words")]
    assert shifts[0] > 0 > shifts[1]
    shown = cli(*arguments, "--attribute", "input_x_gradient", "--table").out
    assert all(words in shown for words in ("makes more likely", "most from", "→"))


def test_text_that_attaches_to_its_prompt_is_scored_as_written(cli, jsonl):
    cases = [
        ("Is the shop open", "?", "."),
        ("I borrowed my sister", "'s coat", "s coat"),
        ("The sign was unbeliev", "able", "ing"),
        ("我住在中", "国", "午"),
        ("The manager said", "he left", "to go"),
    ]
    pairs = jsonl([dict(zip(("prompt", "target", "contrast"), case, strict=True)) for case in cases])
    flags = ["align", "--pairs", pairs, "-m", "openai-community/gpt2", "--encoder", "none"]
    result = cli(*flags, "--json").json
    assert [pair["added_spaces"] for pair in result["pairs"]] == [[False, False]] * 4 + [[True, True]]
    assert result["steps"][0]["probability"] == pytest.approx(0.117, abs=0.001)
    printed = cli(*flags).out
    assert printed.count("A space was put") == 1
    assert "Pair 3. The model prefers the target" in printed


def test_the_summary_finds_the_one_real_difference_and_adds_up(cli):
    text = "Paris is the capital of {}. It lies on the Seine, and is known for its museums."
    flags = ["align", text.format("Peru"), text.format("France"), "-m", "openai-community/gpt2", "--encoder", "none"]
    lines = cli(*flags, "--attribute", "saliency").out.splitlines()
    assert lines[0].startswith("The model prefers the contrast by")
    assert '"Peru" against "France"; driven by' in lines[3]
    assert len(lines) < 14 < len(cli(*flags, "--table").out.splitlines())
    result = cli(*flags, "--json").json
    whole = sum(np.log(step["probability"]) for step in result["steps"])
    assert sum(each["target"]["logprob"] for each in result["pairs"][0]["differences"]) == pytest.approx(whole)
