"""Verdicts on tiny models, served locally or dressed as a server's replies."""

import json
import shutil
import threading
from pathlib import Path

import gguf
import pytest
from mock_server import Answer, chat, entry
from safetensors.numpy import load_file, save_file
from tiny_traffic import PEAKED, described, logprobs_of, traffic

import dlm
from dlm.engine.generation import generate
from dlm.engine.request import Request, Sampling


@pytest.fixture(scope="module")
def weights(checkpoint):
    return checkpoint(**PEAKED)


@pytest.fixture(scope="module")
def real(weights):
    return dlm.load_model(weights)


@pytest.fixture(scope="module")
def other(checkpoint):
    return dlm.load_model(checkpoint(seed=1, **PEAKED))


@pytest.fixture
def verify(cli, jsonl, weights):
    def run(log, *flags):
        reference = [] if "--verifier-endpoint" in flags else ["-m", weights]
        outcome = cli("verify", "-f", jsonl(log, "log.jsonl"), *reference, "--json", *flags)
        verdict = outcome.json
        assert outcome.code == (3 if "FAIL" in verdict["verdict"] else 0 if "PASS" in verdict["verdict"] else 4)
        return verdict["verdict"], " ".join(verdict["findings"]), verdict

    return run


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_local_sample_passes_and_says_what_it_cannot_rule_out(cli, weights, backend):
    cli("sample", "-m", weights, "--max-tokens", 8, "--backend", backend, "-o", "s.json")
    verdict = cli("verify", "s.json", "-m", weights, "--backend", backend, "--json").json
    assert (verdict["verdict"], verdict["kind"]) == ("PASS", "verdict")
    assert verdict["correlation"] > 0.9999 > 1e-3 > verdict["mean_difference"]
    assert verdict["p_value"] > 0.9 > 0.1 > verdict["ks_statistic"]
    assert "--suspect" in verdict["findings"][-1]
    assert "PASS" in cli("verify", "s.json", "-m", weights, "--text-only-matching").out


def test_another_model_fails(verify, other):
    verdict, findings, _ = verify(traffic(other, tokens=2))
    assert (verdict, "Another model" in findings) == ("FAIL", True)


def test_logprobs_without_alternatives_still_decide(verify, real, other):
    assert [verify(traffic(model, top=0))[0] for model in (real, other)] == ["PASS", "FAIL"]


def test_one_reply_with_impossible_logprobs_does_not_pass_for_truncation(verify, real):
    log = traffic(real, top=0)
    log[0]["response"] = chat("~" * 12, [entry("~", -0.01, {})] * 12)
    verdict, _, whole = verify(log)
    assert (verdict, whole["n_compared"] > 100) == ("FAIL", True)


def test_one_swapped_reply_among_honest_ones_fails(verify, real, other):
    verdict, findings, _ = verify([*traffic(real), traffic(other)[0]])
    assert (verdict, "1 of the replies stand out (line 9)" in findings) == ("FAIL", True)


def test_quantised_weights_fail_unless_they_were_agreed(verify, weights):
    log = traffic(dlm.load_model(weights, dlm.Runtime(weight_bits=4)))
    assert verify(log)[0] == "FAIL"
    verdict, findings, _ = verify(log, "--expect", "4bit")
    assert ("PASS" in verdict, "quantised" in findings) == (True, True)


def test_a_hidden_system_prompt_fails(verify, real):
    verdict, findings, _ = verify(traffic(real, system="Be helpful. "))
    assert (verdict, "hidden system prompt" in findings) == ("FAIL", True)


@pytest.mark.parametrize("temperature", [0, 1])
def test_true_logprobs_on_another_model_s_text_fail(verify, real, other, temperature):
    verdict, findings, _ = verify(traffic(other, scorer=real, temperature=temperature))
    assert (verdict, "did not produce this text" in findings) == ("FAIL", True)


def test_text_alone(verify, real, other):
    assert verify(traffic(other, scorer=False))[0] == "FAIL"
    assert verify(traffic(real, scorer=False, tokens=200))[0] == "LIKELY PASS"
    assert "explains it far better" in verify(traffic(other, scorer=False), "--suspect", other.identity.id)[1]


def test_an_undeclared_temperature_cannot_fail_the_text(verify, real):
    log = traffic(real, temperature=3)
    for line in log:
        del line["request"]["temperature"]
    assert verify(log)[0] == "PASS"


def test_a_pass_needs_most_of_the_traffic_to_have_been_tested(verify, real, other):
    log = traffic(real)[:1] + traffic(other, scorer=False)
    for line in log:
        del line["request"]["temperature"]
    assert verify(log)[0] == "UNCERTAIN"


def test_raw_and_temperature_scaled_logprobs_both_pass(verify, real):
    results = [verify(traffic(real, temperature=0.5, scaled=scaled)) for scaled in (False, True)]
    assert [(verdict, "temperature-scaled" in findings) for verdict, findings, _ in results] == [
        ("PASS", False),
        ("PASS", True),
    ]


def test_a_hidden_greedy_sampler_is_a_finding(verify, real):
    verdict, findings, _ = verify(traffic(real, temperature=0, declared=1))
    assert (verdict, "Another sampler" in findings) == ("PASS", True)


def test_too_little_evidence_is_uncertain_and_says_how_much_more(verify, real):
    verdict, findings, whole = verify(traffic(real, tokens=4)[:1])
    assert (verdict, f"{whole['tokens_needed']} more tokens" in findings) == ("UNCERTAIN", True)
    assert verify([{"request": {"prompt": "Hi"}, "response": chat("", [])}])[0] == "UNCERTAIN"


def test_placeholders_are_named_and_prove_nothing(verify, real):
    log = traffic(real, tokens=12)[:1]
    for item in log[0]["response"]["choices"][0]["logprobs"]["content"][1:]:
        item.update(logprob=0.0, top_logprobs=[])
    verdict, findings, _ = verify(log)
    assert (verdict, "placeholder" in findings) == ("UNCERTAIN", True)


def test_alternatives_that_lost_their_space_still_match(verify, real):
    log = traffic(real)
    for item in (item for line in log for item in line["response"]["choices"][0]["logprobs"]["content"]):
        for other in item["top_logprobs"]:
            other["token"] = other["token"].lstrip()
    assert verify(log)[0] == "PASS"


def verifier(model, kind):
    """vLLM scores a prompt; `silent` accepts echo and ignores it (B2); the others take only text or chat."""

    def respond(path, body):
        if not path.startswith("/v1/") or (kind in ("prefill", "new-turn")) != ("chat" in path):
            return Answer({"detail": "Not Found"}, 404)
        prompt = body.get("prompt")
        if "messages" in body:
            written = body["messages"][1]["content"] if len(body["messages"]) > 1 and kind == "prefill" else ""
            prompt = model.tokenizer.render(body["messages"][: 1 if kind == "prefill" else None]) + written
        if kind == "text" and not isinstance(prompt, str):
            return Answer({"error": "prompt must be a string"}, 400)
        if isinstance(prompt, str) and prompt[-1].isspace():
            return Answer({"object": "error", "message": "substring not found"}, 400)
        ids = model.tokenizer.encode_text(prompt, start_token="prompt" in body) if isinstance(prompt, str) else prompt
        whole = ids + generate(model, [Request(tuple(ids), Sampling(body["max_tokens"], 0))])[0].tokens
        entries = [
            described(model, row, token, 20)
            for row, token in zip(logprobs_of(model, whole, 0), whole[1:], strict=False)
        ]
        entries = [None, *entries] if kind == "vllm" and body.get("echo") else entries[len(ids) - 1 :]
        return chat(model.tokenizer.decode(whole[len(ids) :]), entries, usage={"prompt_tokens": len(ids)})

    return respond


@pytest.mark.parametrize(
    ("kind", "route"), [("vllm", "echo"), ("silent", "ids"), ("text", "text"), ("prefill", "prefill")]
)
def test_a_remote_verifier_by_each_route(verify, serve, real, other, weights, kind, route, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-worker's-key")
    one_at_a_time = threading.Lock()

    def respond(path, body):
        with one_at_a_time:
            return verifier(real, kind)(path, body)

    server = serve(respond)
    flags = ["--verifier-endpoint", server.url, "--verifier-model", "trusted", "--n-samples", 10]
    flags += [] if kind == "prefill" else ["--tokenizer", weights]
    verdict, _, whole = verify(traffic(real)[:3], *flags)
    assert (verdict, whole["provenance"]["settings"]["route"]) == ("PASS", route)
    assert len(server.requests) <= (3 + 2 if route == "echo" else 30 + 6)
    assert verify(traffic(other)[:3], *flags)[0] == "FAIL"
    assert set(server.keys) == {None}


def test_a_reply_that_echo_cannot_score_is_asked_for_by_position(verify, serve, real, other, weights):
    def respond(path, body):
        echoes = "thing 1" not in real.tokenizer.decode(body["prompt"]) if body.get("echo") else False
        return verifier(real, "vllm" if echoes else "silent")(path, body)

    flags = ["--verifier-endpoint", serve(respond).url, "--verifier-model", "trusted", "--tokenizer", weights]
    verdict, _, whole = verify([traffic(real)[0], traffic(other)[1]], *flags, "--concurrency", 1)
    assert (verdict, {position["record"] for position in whole["positions"]}) == ("FAIL", {0, 1})


def test_a_remote_verifier_takes_a_baseline_and_a_suspect(verify, jsonl, serve, real, other, weights):
    flags = ["--verifier-endpoint", serve(verifier(real, "vllm")).url, "--verifier-model", "trusted"]
    flags += ["--tokenizer", weights, "--concurrency", 1, "--suspect", other.identity.id]
    verdict, _, whole = verify(traffic(real)[:3], *flags, "--baseline", jsonl(traffic(real)[3:6], "own.jsonl"))
    assert (verdict, whole["noise"], whole["noise_source"]) == (
        "PASS",
        pytest.approx(0.05, abs=0.002),
        "the verifier's own replies",
    )
    verdict, findings, whole = verify(traffic(other, scorer=real)[:3], *flags)
    assert (verdict, whole["noise"], "explains it far better" in findings) == (
        "FAIL",
        pytest.approx(0.16, abs=0.002),
        True,
    )


def test_a_verifier_that_starts_a_new_turn_is_refused(cli, jsonl, serve, real):
    flags = ["--verifier-endpoint", serve(verifier(real, "new-turn")).url, "--verifier-model", "trusted"]
    assert "--tokenizer" in cli("verify", jsonl(traffic(real)), *flags).err


def test_bad_files(cli, refused, jsonl, weights):
    assert "line 1: there is no `response`" in refused("verify", jsonl([{"request": {}}]), "-m", weights)
    Path("vector.json").write_text(json.dumps({"kind": "vector", "version": 1}))
    assert "kind `vector`" in refused("verify", "vector.json", "-m", weights)


def test_4_bit_noise_is_that_of_llama_cpp_s_own_rounding(verify, real, weights, tmp_path):
    """Q4_1, as the gguf package does it, puts each 32 weights on an even grid of 16 values."""
    shutil.copytree(weights, tmp_path / "q4")
    tensors, q4 = load_file(f"{weights}/model.safetensors"), gguf.GGMLQuantizationType.Q4_1
    in_blocks = {name: each for name, each in tensors.items() if ".layers." in name and each.ndim == 2}
    rounded = {name: gguf.dequantize(gguf.quantize(each, q4), q4) for name, each in in_blocks.items()}
    save_file(tensors | rounded, tmp_path / "q4/model.safetensors", {"format": "pt"})
    band, _, verdict = verify(traffic(dlm.load_model(str(tmp_path / "q4"))), "--expect", "4bit")
    assert (band, verdict["noise"]) == ("PASS", pytest.approx(verdict["gap"], rel=0.25))


def test_a_quantised_reference_allows_the_cautious_noise_of_what_was_agreed(verify, real, weights, tmp_path):
    import mlx_lm

    mlx_lm.convert(weights, str(tmp_path / "q8"), quantize=True, q_bits=8, q_group_size=32)
    verdict = verify(traffic(real), "-m", tmp_path / "q8", "--backend", "mlx", "--expect", "4bit")[2]
    assert (verdict["verdict"], verdict["noise_source"]) == ("PASS", "a cautious default")


def test_a_suspect_is_still_tested_when_every_request_has_one_seed(verify, other):
    log = traffic(other, scorer=False)
    for line in log:
        line["request"]["seed"] = 7
    assert verify(log, "--suspect", other.identity.id)[2]["log_odds"]["suspect"] > 0
