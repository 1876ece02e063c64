"""Two samples of the same requests, and endpoints that give only text."""

import json
from pathlib import Path

import numpy as np
import pytest
from mock_server import Answer, chat, entry
from tiny_traffic import PEAKED, traffic

import dlm
from dlm.engine.generation import generate
from dlm.engine.request import Request, Sampling
from dlm.verification.share import requests_to_rule_out, substituted_share


@pytest.fixture(scope="module")
def models(checkpoint):
    return [dlm.load_model(checkpoint(seed=seed, **PEAKED)) for seed in (0, 1)]


@pytest.fixture
def text_server(serve, models):
    """It gives no log-probabilities. `choose` picks the model for the nth request."""

    def start(choose=lambda nth: 0):
        def respond(path, body):
            model = models[choose(len(server.requests))]
            ids = tuple(model.tokenizer.encode_prompt(body["messages"]))
            [reply] = generate(model, [Request(ids, Sampling(body["max_tokens"], body["temperature"], body["seed"]))])
            usage = {"prompt_tokens": len(ids), "completion_tokens": len(reply.tokens)}
            return chat(model.tokenizer.decode(reply.tokens), [], usage=usage)

        server = serve(respond)
        return ["--endpoint", server.url, "--concurrency", 1]

    return start


def said(verdict):
    return " ".join(verdict["findings"])


def test_local_samples_are_compared_by_their_log_probabilities(cli, models):
    cli("sample", "-m", models[0].name, "--max-tokens", 4, "-o", "old.json")
    for model, band, code in ((models[0], "PASS", 0), (models[1], "FAIL", 3)):
        cli("sample", "-m", model.name, "--like", "old.json", "--seed", 1, "-o", "new.json")
        outcome = cli("verify", "new.json", "--against", "old.json", "--json")
        assert (outcome.json["verdict"], outcome.code, outcome.json["n_compared"] > 16) == (band, code, True)
    assert "cautious" in outcome.json["noise_source"]


def test_an_endpoint_without_log_probabilities_gets_short_greedy_requests_with_repeats(cli, text_server, models):
    old = cli("sample", "-m", "m", *text_server(), "-o", "old.json", "--json").json
    asked = [(record["request"]["temperature"], record["request"]["max_tokens"]) for record in old["records"]]
    assert asked == [(1, 128)] + [(0, 16)] * 39
    verdict = cli("verify", "old.json", "-m", models[0].name, "--json").json
    assert (verdict["verdict"], "recognises an audit" in said(verdict)) == ("PASS", True)
    assert verdict["substituted_share"]["interval"][1] < 0.15
    assert cli("verify", "old.json", "-m", models[1].name).code == 3

    for served, band in ((0, "PASS"), (1, "FAIL")):
        new = cli(
            "sample", "--like", "old.json", *text_server(lambda nth, n=served: n), "-o", "new.json", "--json"
        ).json
        assert [each["request"] for each in new["records"]] == [each["request"] for each in old["records"]]
        assert cli("verify", "new.json", "--against", "old.json", "--json").json["verdict"] == band


def test_a_few_swapped_replies_are_named_and_their_share_is_estimated(cli, text_server, models):
    cli(
        "sample", "-m", "m", *text_server(lambda nth: nth % 10 == 0), "--rule-out", 0.08, "--repeats", 0, "-o", "s.json"
    )
    verdict = cli("verify", "s.json", "-m", models[0].name, "--json").json
    assert (verdict["verdict"], verdict["replies"]["accused"]) == ("FAIL", [f"record {n}" for n in (10, 20, 30, 40)])
    low, high = verdict["substituted_share"]["interval"]
    assert 0 < low < 0.1 < high < 0.25


@pytest.mark.parametrize("share", [0.001, 0.02, 0.3])
def test_enough_honest_replies_rule_a_share_out(share):
    assert share / 2 < substituted_share([-2.0] * requests_to_rule_out(share)).interval[1] < share


def test_the_interval_holds_the_true_share_in_most_trials():
    random = np.random.default_rng(0)
    ratios = np.where(random.random((200, 64)) < 0.2, 4, -4) + random.normal(0, 8**0.5, (200, 64))
    assert np.mean([low <= 0.2 <= high for low, high in (substituted_share(row).interval for row in ratios)]) > 0.9


def greedy_log(texts, day=1):
    return [
        {
            "request": {"model": "m", "messages": [{"role": "user", "content": f"Q{n % 40}"}], "temperature": 0},
            "response": chat(text, [], created=1_700_000_000 + 86400 * day),
        }
        for n, text in enumerate(texts)
    ]


def unsteady(seed, hazard, count):
    slips = np.random.default_rng(seed).random((count, 20)) < hazard
    return ["".join(f"x{seed:02} " if slip else "the " for slip in row) for row in slips]


def test_an_unsteady_endpoint_s_repeats_widen_what_is_noise(cli, jsonl):
    new = jsonl(greedy_log(unsteady(1, 0.07, 40)), "new.jsonl")
    noisy, steady = (jsonl(greedy_log(unsteady(2, hazard, 80)), f"{hazard}.jsonl") for hazard in (0.07, 0))
    assert cli("verify", new, "--against", noisy).code == 0
    assert cli("verify", jsonl(greedy_log(unsteady(1, 0.14, 40)), "new.jsonl"), "--against", steady).code == 3
    wild = jsonl(greedy_log(unsteady(2, 0.3, 80)), "wild.jsonl")
    assert "could hide" in said(cli("verify", new, "--against", wild, "--json").json)


def test_several_earlier_samples_date_the_change_and_are_drawn(cli, jsonl):
    days = [
        jsonl(greedy_log([("old " if day < 3 else "new ") * 9] * 40, day), f"{9 - day}.jsonl") for day in range(1, 6)
    ]
    verdict = cli("verify", days[-1], "--against", *sorted(days), "-o", "verdict.json", "--json").json
    assert [each["verdict"] for each in verdict["history"]] == ["FAIL", "FAIL", "PASS", "PASS"]
    assert "7.jsonl (2023-11-16 22:13 UTC) and before" in verdict["findings"][0]
    assert "6.jsonl (2023-11-17" in verdict["findings"][0]
    assert cli("report", "verdict.json", "-o", "page.html").code == 0
    assert "over time" in Path("page.html").read_text()


def test_sampled_text_can_fail_and_never_pass(cli, jsonl):
    random = np.random.default_rng(0)

    def log(words, name):
        lines = greedy_log(" ".join(random.choice(words.split(), 30)) for _ in range(40))
        return jsonl([line | {"request": line["request"] | {"temperature": 1}} for line in lines], name)

    old = log("one two three four five six", "old.jsonl")
    assert cli("verify", log("one two three four five six", "same.jsonl"), "--against", old).code == 4
    assert cli("verify", log("one two three quatre cinq six", "other.jsonl"), "--against", old).code == 3


def test_different_requests_are_refused_and_one_sided_ones_are_counted(cli, refused, jsonl, models):
    log = traffic(models[0])
    old = jsonl(log[:6], "old.jsonl")
    verdict = cli("verify", jsonl(log[1:], "new.jsonl"), "--against", old, "--json").json
    assert (verdict["replies"]["tested"], verdict["replies"]["set_aside"][0]["count"]) == (5, 2)
    assert "1 of the earlier requests were not sent again" in said(verdict)
    assert "none of the new file's prompts" in refused("verify", jsonl(log[6:], "new.jsonl"), "--against", old)
    cooler = jsonl(traffic(models[0], temperature=0.5), "new.jsonl")
    assert "`temperature` is 1.0, not 0.5" in refused("verify", cooler, "--against", old)
    assert "no earlier file" in refused("verify", old, "--against", old)
    log[0]["request"]["model"], log[1]["request"]["model"] = "a", "b"
    assert "several models" in refused("verify", old, "--against", jsonl(log, "two.jsonl"))


def test_changed_tool_calls_are_a_change_and_their_ids_are_not(cli, jsonl):
    def log(name, call_id):
        lines = greedy_log([None] * 20)
        for line in lines:
            call = {"id": call_id, "function": {"name": name, "arguments": '{"city": "Bergen", "days": 3}'}}
            line["response"]["choices"][0]["message"]["tool_calls"] = [call]
        return jsonl(lines, f"{call_id}.jsonl")

    old = log("weather", "a")
    assert [cli("verify", log(name, "b"), "--against", old).code for name in ("weather", "delete")] == [0, 3]


def test_a_log_is_sent_again_as_it_was_and_no_repeat_is_paid_for_twice_or_skipped(cli, serve, jsonl):
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "top_p": 0.5, "presence_penalty": 1}
    log = jsonl([{"request": request | {"stream": True}, "response": chat()}] * 4, "log.jsonl")
    server = serve(lambda *_: Answer({}, 402) if len(server.requests) == 3 else chat(entries=[entry("Hi there")]))
    flags = ["sample", "--like", log, "--endpoint", server.url, "--concurrency", 1, "-o", "new.json"]
    assert (cli(*flags).code, cli(*flags).code, len(server.requests)) == (1, 0, 5)
    assert [record["created"] > 0 for record in json.loads(Path("new.json").read_text())["records"]] == [True] * 4
    assert request.items() <= server.requests[-1].items()
    assert not {"stream", "top_k"} & server.requests[-1].keys()
