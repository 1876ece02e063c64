"""Asking servers: dialects, faults and keys. The replies are written from each server's specification."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from mock_server import CUT, Answer, chat, entry

from dlm.endpoints.address import CHAT, Address
from dlm.endpoints.dialects import Dialect
from dlm.endpoints.replies import parse_reply

KEY = "sk-worker-0123456789"


def sample(server, *flags):
    return ["sample", "-m", "org/model", "--endpoint", server.url, "--json", *(flags or ("--prompt", "Hello"))]


def test_it_sends_neutral_logprobs_and_records_what_was_sent(cli, serve):
    server = serve(lambda path, body: chat())
    [record] = cli(*sample(server)).json["records"]
    assert record["request"] == server.requests[0]
    assert record["request"].items() >= {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0}.items()
    assert record["request"]["return_token_ids"]
    assert (record["response"], [token["logprob"] for token in record["tokens"]]) == (chat(), [-0.5, -1.0])
    cli(*sample(server, "--skip-token-ids"))
    assert len({request["seed"] for request in server.requests[1:]}) == 32
    assert "return_token_ids" not in server.requests[-1]


def test_hosted_dialects():
    def body(host, **options):
        return Dialect.of(host, 5, **options).body(CHAT, {})

    assert "top_k" not in body("api.openai.com")
    assert body("api.together.xyz")["logprobs"] == 5
    assert body("api.fireworks.ai")["top_k"] == 0
    pinned = {"only": ["deepinfra/fp8"], "allow_fallbacks": False, "require_parameters": True}
    assert body("openrouter.ai", provider="deepinfra/fp8")["provider"] == pinned


def test_a_refused_echo_does_not_turn_logprobs_off():
    dialect = Dialect.of("localhost", 20)
    sent = dialect.body("/completions", {"echo": True})
    assert not dialect.give_way("/completions", sent, "Setting 'echo' and 'logprobs' together is not supported")
    assert dialect.alternatives == 20


def test_refused_fields_are_negotiated_once(cli, serve):
    def respond(path, body):
        complaints = {
            "top_k must be -1 (disable) or at least 1": body["top_k"] == 0,
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead": "max_tokens" in body,
            "Unrecognized request argument supplied: min_p": "min_p" in body,
        }
        complaint = next((text for text, applies in complaints.items() if applies), None)
        return Answer({"object": "error", "message": complaint}, 400) if complaint else chat()

    server = serve(respond)
    records = cli(*sample(server, "--max-tokens", 7)).json["records"]
    assert len(server.requests) == 32 + 8 + 3
    assert (records[-1]["request"]["top_k"], records[-1]["request"]["max_completion_tokens"]) == (-1, 7)


LEGACY = {"tokens": ["Hi", "!"], "token_logprobs": [-0.5, -1.0]}


@pytest.mark.parametrize(
    "choice",
    [
        {"text": "Hi!", "token_ids": [7, 8], "logprobs": LEGACY | {"top_logprobs": [{"Hi": -0.5}, {"!": -1.0}]}},
        {"text": "Hi!", "logprobs": LEGACY | {"tokens": ["token_id:7", "token_id:8"]}},
        {"message": {"content": "Hi!"}, "logprobs": LEGACY | {"token_ids": [7, 8], "top_logprobs": {}}},
        chat("Hi!", [entry("Hi"), entry("!", -1.0)])["choices"][0] | {"response_token_ids": [7, 8]},
        chat("Hi!", [entry("Hi", token_id=7), entry("!", -1.0, token_id=8)])["choices"][0],
        chat("Hi!", [{"id": 7, "logprob": -0.5}, {"id": 8, "logprob": -1.0}])["choices"][0],
    ],
    ids=["vllm", "vllm-ids-as-text", "together", "sglang", "fireworks", "mlx"],
)
def test_every_shape_gives_ids_and_logprobs(choice):
    [record] = parse_reply({}, {"choices": [choice]})
    assert (record.text, [(token.id, token.logprob) for token in record.tokens]) == ("Hi!", [(7, -0.5), (8, -1.0)])


def test_speculative_placeholders_are_dropped_and_a_real_zero_is_not():
    entries = [entry("a", 0.0, {"a": 0.0, "b": -20}), *[entry("b", 0.0, {})] * 3]
    [record] = parse_reply({}, chat("abbb", entries))
    assert (record.placeholders, [token.logprob for token in record.tokens]) == (3, [0, None, None, None])


def test_floors_are_not_numbers_and_a_repeated_list_is_filler():
    top = {"Hello": 0, "#": -3.4028234663852886e38}
    assert parse_reply({}, chat("abc", [entry(text, 0, top) for text in "abc"]))[0].placeholders == 3
    [token] = parse_reply({}, chat("a", [entry("a", -9999.0, top)]))[0].tokens
    assert (token.logprob, len(token.alternatives)) == (None, 1)


def test_a_server_without_logprobs_is_named_at_once(cli, refused, serve):
    assert "no log-probabilities" in cli(*sample(serve(lambda path, body: chat(entries=[])))).err
    server = serve(lambda path, body: chat("", []))
    assert "neither text nor" in refused(*sample(server, "--seed", 1))
    assert len(server.requests) == 1


def test_bare_infinities_are_read_and_written_as_strict_json(cli, serve):
    server = serve(lambda path, body: chat("ab", [entry("a", float("-inf")), entry("b", float("nan"))]))
    printed = json.loads(cli(*sample(server)).out, parse_constant=pytest.fail)
    assert [token["logprob"] for token in printed["records"][0]["tokens"]] == [None, None]


@pytest.mark.parametrize(
    "fault", [CUT, Answer({"error": "busy"}, 503), Answer({"error": {"code": 502, "message": "provider down"}})]
)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_one_line(cli, refused, serve, fault):
    server = serve(lambda path, body: fault)
    assert server.url in refused(*sample(server))
    assert len(server.requests) == 4
    answers = iter([fault, chat()])
    assert cli(*sample(serve(lambda path, body: next(answers)))).code == 0


def test_retry_after_is_obeyed_within_a_bound(cli, refused, serve, monkeypatch):
    waits = []
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": waits.append}))
    answers = iter([Answer({}, 429, {"Retry-After": "7"}), chat()])
    assert (cli(*sample(serve(lambda path, body: next(answers)))).code, waits) == (0, [7])
    assert "3600 s" in refused(*sample(serve(lambda path, body: Answer({}, 429, {"Retry-After": "3600"}))))


def test_an_error_under_http_200_is_an_error(refused, serve):
    server = serve(lambda path, body: {"error": {"code": 402, "message": "No credit\x1b[2J"}})
    assert r"No credit\x1b[2J. Add credit" in refused(*sample(server))
    assert len(server.requests) == 1


def test_blank_lines_and_endless_replies_meet_a_limit(refused, serve, monkeypatch):
    dripping = serve(lambda path, body: Answer(lambda: (time.sleep(0.02) or b"\n" for _ in range(500))))
    assert "no answer in 0.1 s" in refused(*sample(dripping, "--timeout", 0.1))
    monkeypatch.setattr("dlm.endpoints.client.MAX_REPLY_BYTES", 2**20)
    assert "1 MiB" in refused(*sample(serve(lambda path, body: Answer(lambda: itertools.repeat(b" " * 2**16, 999)))))


def test_concurrency_has_a_limit(cli, serve):
    running, counts = set(), []

    def respond(path, body):
        running.add(body["seed"])
        time.sleep(0.02)
        counts.append(len(running))
        running.remove(body["seed"])
        return chat()

    cli(*sample(serve(respond), "--concurrency", 3))
    assert 1 < max(counts) <= 3


def test_a_rerun_continues_and_a_finished_sample_is_never_reused(cli, serve):
    server = serve(lambda path, body: Answer({"error": "no credit"}, 402) if len(server.requests) == 11 else chat())
    arguments = sample(server, "--concurrency", 1, "-o", "out.json")
    assert cli(*arguments).code == 1
    assert [len(path.read_text().splitlines()) for path in Path().glob("*.partial.jsonl")] == [10]
    assert (len(cli(*arguments).json["records"]), len(server.requests)) == (40, 41)
    assert [path.name for path in Path().iterdir()] == ["out.json"]
    cli(*arguments)
    assert len(server.requests) == 41 + 40


def test_ctrl_c_keeps_what_was_paid_for(serve, tmp_path):
    stalled, released = threading.Event(), threading.Event()

    def respond(path, body):
        if len(server.requests) > 3:
            stalled.set()
            released.wait(30)
        return chat()

    server = serve(respond)
    run = subprocess.Popen([sys.executable, "-m", "dlm", *sample(server, "--concurrency", "1")], cwd=tmp_path)
    assert stalled.wait(30)
    run.send_signal(signal.SIGINT)
    assert run.wait(20) == 130
    released.set()
    assert [len(path.read_text().splitlines()) for path in (tmp_path / "data").iterdir()] == [3]


def test_a_provider_s_key_goes_to_that_provider_alone(cli, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server = serve(lambda path, body: chat())
    cli(*sample(server))
    assert server.keys == [None]
    urls = ["https://api.openai.com/v1", "http://api.openai.com/v1", "https://api.openai.com.example/v1"]
    assert [Address.parse(url).key for url in urls] == [KEY, "", ""]


def test_a_key_does_not_follow_a_redirect(refused, serve):
    elsewhere = serve(lambda path, body: chat())
    server = serve(lambda path, body: Answer({}, 307, {"Location": elsewhere.url + CHAT}))
    assert "redirects" in refused(*sample(server, "--api-key", KEY))
    assert (server.keys, elsewhere.keys) == ([f"Bearer {KEY}"], [])


def test_a_key_that_is_echoed_reaches_no_artifact_or_error(cli, refused, serve):
    assert KEY not in cli(*sample(serve(lambda path, body: chat(debug=KEY)), "--api-key", KEY)).out
    assert KEY not in refused(*sample(serve(lambda path, body: Answer({"error": f"Bad {KEY}"}, 401)), "--api-key", KEY))
    assert KEY not in refused("sample", "-m", "m", "--endpoint", f"http://user:{KEY}@127.0.0.1:1/v1")
