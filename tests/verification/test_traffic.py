"""Verdicts on the requests that applications send, and on logs as they are kept."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mock_server import chat
from scipy.special import log_softmax
from tiny_traffic import PEAKED, described, logprobs_of, traffic

import dlm
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.endpoints.address import Address
from dlm.endpoints.dialects import Dialect
from dlm.verification.noise import Noise

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECORDED = Path(__file__).parent / "traffic"
TOOLS = [{"type": "function", "function": {"name": "clock", "parameters": {}}}]


@pytest.fixture(scope="module")
def real(checkpoint):
    return dlm.load_model(checkpoint(**PEAKED))


@pytest.fixture(scope="module")
def other(checkpoint):
    return dlm.load_model(checkpoint(seed=1, **PEAKED))


def source(lines):
    return dlm.Source("log", "\n".join(each if isinstance(each, str) else json.dumps(each) for each in lines).encode())


@pytest.fixture
def verify(real):
    return lambda log: dlm.run_verify(dlm.parse_traffic(source(log)), dlm.LocalReferee(real.name))


def asking(log, **fields):
    return [line | {"request": line["request"] | fields} for line in log]


def test_llama_server_s_own_ways_with_requests_all_match():
    names = ("prefill", "developer-role", "content-parts", "cut-character", "fixed-seed")
    log = b"\n".join(gzip.decompress((RECORDED / f"{name}.jsonl.gz").read_bytes()) for name in names)
    verdict = dlm.run_verify(dlm.parse_traffic(dlm.Source("log", log)), dlm.LocalReferee(SMOL))
    assert (verdict.verdict, verdict.replies.tested, verdict.replies.set_aside) == ("PASS", 56, [])
    assert max(position.gap or 0 for position in verdict.positions) < verdict.noise


def test_an_earlier_tool_call_is_rendered_as_the_server_did(tmp_path):
    shutil.copytree(find_checkpoint(SMOL).folder, folder := tmp_path / "model")
    shutil.copy(RECORDED / "tool-history.jinja", folder / "chat_template.jinja")
    verdict = dlm.run_verify(dlm.read_traffic(RECORDED / "tool-history.jsonl.gz"), dlm.LocalReferee(str(folder)))
    assert (verdict.verdict, verdict.replies.tested) == ("PASS", 4)


def test_a_server_s_own_repeat_penalty_is_a_finding():
    verdict = dlm.run_verify(dlm.read_traffic(RECORDED / "hidden-penalty.jsonl.gz"), dlm.LocalReferee(SMOL))
    assert (verdict.verdict, "repetition penalty" in verdict.findings[0]) == ("PASS", True)


@pytest.mark.parametrize("joint", ["", "\n"])
def test_without_a_count_the_fit_chooses_the_convention(verify, real, joint):
    log = traffic(real, system=f"Hi.{joint}")
    for line in log:
        del line["response"]["usage"]
        [message] = line["request"]["messages"]
        message["content"] = [{"type": "text", "text": text} for text in ("Hi.", message["content"])]
    assert verify(log).verdict == "PASS"


def test_no_convention_hides_a_system_prompt(verify, real):
    log = traffic(real, system="Be helpful. ")
    for line in log:
        [message] = line["request"]["messages"]
        message["content"] = [{"type": "text", "text": text} for text in message["content"].split(" ", 1)]
    assert verify(log).verdict == "FAIL"


def test_a_mismatch_that_may_be_dlm_s_own_neither_fails_nor_passes(verify, real, other):
    honest, odd = traffic(real), asking(traffic(real, system="You have a clock. ")[:2], tools=TOOLS)
    verdict = verify(honest + odd)
    assert (verdict.verdict, verdict.replies.set_aside[0].places) == ("UNCERTAIN", ["line 9", "line 10"])
    assert "tools" in verdict.replies.set_aside[0].reason
    assert verify(honest + asking(traffic(other)[:2], cfg_scale=2)).verdict == "UNCERTAIN"
    assert verify(honest + asking(traffic(real, temperature=0.9)[:2], cfg_scale=2)).verdict == "PASS"


def penalised(model, top=5, temperature=1.0):
    """Drawn under a frequency penalty of 1.5, which the log-probabilities include."""
    log, random = [], np.random.default_rng(0)
    for number in range(6):
        prompt, entries = f"Count to {number}.", []
        start = len(ids := model.tokenizer.encode_prompt(prompt))
        for _ in range(24):
            row = logprobs_of(model, ids, len(ids) - 1)[-1]
            row[list(model.tokenizer.stop_ids)] = -50
            row = log_softmax(row - 1.5 * np.bincount(ids[start:], minlength=len(row)))
            ids.append(int(np.argmax(row + temperature * random.gumbel(size=len(row)))))
            entries.append(described(model, row, ids[-1], top or 0))
        request = {"messages": [{"role": "user", "content": prompt}], "temperature": temperature}
        response = chat(model.tokenizer.decode(ids[start:]), [] if top is None else entries)
        log.append({"request": request | {"frequency_penalty": 1.5}, "response": response})
    return log


def test_replies_under_a_declared_penalty_are_tested(verify, real, other):
    assert verify(penalised(real)).verdict == "PASS"
    cheat = verify(traffic(real) + penalised(other))
    assert (cheat.verdict, cheat.replies.accused) == ("FAIL", [f"line {line}" for line in range(9, 15)])
    assert "PASS" not in verify(traffic(real) + penalised(other, top=0)).verdict
    assert [verify(penalised(model, None, 0)).verdict for model in (real, other)] == ["PASS", "FAIL"]


def test_a_few_swapped_replies_are_named_from_their_text_alone(verify, real, other):
    honest = [line for n in range(3) for line in traffic(real, False, 0, system=f"{n}", tokens=24)]
    for at, line in enumerate(honest):
        line["request"]["messages"][0]["content"] = f"{at // 8}{line['request']['messages'][0]['content']}"
    verdict = verify(honest + traffic(other, False, 0, tokens=8)[:2])
    assert (verdict.verdict, verdict.replies.accused) == ("FAIL", ["line 25", "line 26"])


def test_a_repeated_reply_counts_once_and_a_shared_seed_once_a_step(verify, real, other):
    once, often = (verify(traffic(other, False, tokens=3)[:1] * times) for times in (1, 10))
    assert (often.log_odds, often.replies.set_aside[0].count) == (once.log_odds, 9)
    log = traffic(other, False, tokens=4)
    assert verify(asking(log, seed=1)).log_odds["emitted"] < verify(log).log_odds["emitted"] - 5


def test_a_long_context_allows_the_drift_that_llama_server_shows_and_not_4_bit_weights():
    """Gaps measured on SmolLM2-135M, whose noise in bfloat16 is 0.048 nats."""
    allowed = Noise(0.048).at(np.array([40, 1587, 4527, 7701]))
    assert (np.array([0.002, 0.027, 0.056, 0.076]) < allowed).all()
    assert (allowed[0] < 0.05, allowed[-1] < 0.337 / 3) == (True, True)


def chunks_of(response, name):
    [choice] = response["choices"]
    frame = {"id": f"chatcmpl-{name}", "object": "chat.completion.chunk"}
    parts = [
        {"index": 0, "delta": {"content": each["token"].removesuffix("</s>")}, "logprobs": {"content": [each]}}
        for each in choice["logprobs"]["content"]
    ]
    return [*(frame | {"choices": [part]} for part in parts), frame | {"choices": [], "usage": response["usage"]}]


def as_a_response(request, response):
    [choice], content = response["choices"], request["messages"][0]["content"]
    part = {"type": "output_text", "text": choice["message"]["content"], "logprobs": choice["logprobs"]["content"]}
    asked = {"input": [{"role": "user", "content": [{"type": "input_text", "text": content}]}], "temperature": 1}
    usage = {"input_tokens": response["usage"]["prompt_tokens"]}
    return {"request": asked, "response": {"output": [{"type": "message", "content": [part]}], "usage": usage}}


FORMS = {
    "chunks in a list": lambda n, q, r: [{"request": q, "response": chunks_of(r, n)}],
    "a chunk on each line": lambda n, q, r: [{"request": q, "response": chunk} for chunk in chunks_of(r, n)],
    "events": lambda n, q, r: [
        {"request": q, "response": "".join(f"data: {json.dumps(c)}\r\n\r\n" for c in chunks_of(r, n)) + "data: [DONE]"}
    ],
    "bodies as text": lambda n, q, r: [{"request": json.dumps(q), "response": json.dumps(r)}],
    "Responses": lambda n, q, r: [as_a_response(q, r)],
    "batch": lambda n, q, r: [
        {"custom_id": f"job-{n}", "response": {"status_code": 200, "body": r}, "error": None},
        {"custom_id": f"job-{n}", "method": "POST", "url": "/v1/chat/completions", "body": q},
    ],
    "LiteLLM": lambda n, q, r: [{"messages": q["messages"], "model_parameters": {"temperature": 1}, "response": r}],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_log_gives_the_same_replies_whole_or_in_part(real, tmp_path, form):
    def essence(traffic):
        return [(each.text, each.tokens, each.temperature, each.prompt_tokens) for each in traffic.records]

    log = traffic(real, tokens=6)
    lines = [each for n, line in enumerate(log) for each in FORMS[form](n, line["request"], line["response"])]
    (path := tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(source(lines).data))
    plain = essence(dlm.parse_traffic(source(log)))
    assert essence(dlm.read_traffic(path)) == plain
    parts = [essence(dlm.read_traffic(path, limit=3, seed=seed)) for seed in (0, 0, 1)]
    assert parts[0] == parts[1] != parts[2]
    assert [each in plain for each in parts[0]] == [True] * 3


def test_lines_that_are_no_completion_are_set_aside_and_counted(verify, real):
    log, image = traffic(real), {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}
    odd = [
        "Monday's traffic",
        {"request": {"input": "Hi"}, "response": {"object": "list", "data": [{"embedding": [0.1]}]}},
        log[0] | {"response": "<html>502 Bad Gateway</html>"},
        log[0] | {"response": {"error": {"message": "Busy"}}},
        log[0] | {"request": image},
        log[0] | {"request": {"prompt": "long " * 5000}},
    ]
    verdict = verify([*odd, *log, json.dumps(log[0])[:99]])
    assert (verdict.verdict, verdict.replies.read, verdict.replies.tested) == ("PASS", 15, 8)
    places = {place for each in verdict.replies.set_aside for place in each.places}
    assert places == {f"line {line}" for line in (1, 2, 3, 4, 5, 6, 15)}


def test_tgi_is_asked_again_without_the_penalty_that_it_misreads(cli, serve):
    server = serve(lambda path, body: chat("Hi", [], system_fingerprint="3.3.4-sha-9f38d93"))
    sample = cli("sample", "-m", "m", "--endpoint", server.url, "--prompt", "Hi", "--json").json
    assert (len(server.requests), "presence_penalty" in sample["records"][0]["request"]) == (2, False)


def test_a_pinned_provider_keeps_its_log_probabilities_if_it_only_lacks_a_seed():
    dialect, wanted = Dialect.of("openrouter.ai", 5, provider="some"), {"messages": [], "seed": 1}
    refusal = "No endpoints found that can handle the requested parameters"
    assert dialect.give_way("/chat/completions", dialect.body("/chat/completions", wanted), refusal)
    assert {"seed", "top_logprobs"} & dialect.body("/chat/completions", wanted).keys() == {"top_logprobs"}


def test_echo_asks_for_no_ids_and_azure_gets_its_own_header():
    assert "return_token_ids" not in Dialect.of("localhost", 5).body("/completions", {"echo": True})
    assert Address.parse("https://example.openai.azure.com/openai/v1", "key").key_header == {"api-key": "key"}
