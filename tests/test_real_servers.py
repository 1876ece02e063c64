"""llama-server and mlx_lm.server, really running."""

import sys

import llama_cpp
import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = ["--prompt", "Write a story about a lighthouse.", "--max-tokens", 24]


@pytest.fixture(scope="module")
def f16(llama):
    with llama.serving(SMOL, "F16", slots=1) as url:
        yield url


def test_llama_server_as_the_worker_and_as_the_verifier(cli, llama, f16):
    cli("sample", "-m", "smol", "--endpoint", f16, *PROMPT, "-o", "honest.json")
    with llama.serving(SMOL, "Q4_K_M", slots=1) as url:
        cli("sample", "-m", "smol", "--endpoint", url, *PROMPT, "-o", "q4.json")

    assert cli("verify", "honest.json", "-m", SMOL, "--json").json["verdict"] == "PASS"
    quantised = cli("verify", "q4.json", "-m", SMOL, "--json").json
    assert (quantised["verdict"], "Quantised" in quantised["findings"][0]) == ("FAIL", True)

    remote = ["--verifier-endpoint", f16, "--verifier-model", "smol", "--json"]
    assert cli("verify", "honest.json", *remote, "--text-only-matching").json["verdict"] == "PASS"
    assert cli("verify", "q4.json", *remote).json["verdict"] == "FAIL"


def test_mlx_lm_server_as_the_worker_and_as_the_verifier(cli, checkpoint):
    weights = checkpoint(initializer_range=0.3, ascii_only=True)
    with llama_cpp.running([sys.executable, "-m", "mlx_lm", "server", "--model", weights]) as url:
        for route in ([], ["--raw"]):
            flags = ["-m", "default_model", "--endpoint", url, "--prompt", "Hello", "--max-tokens", 64, *route]
            [record] = cli("sample", *flags, "-o", "s.json", "--json").json["records"]
            assert all(token["id"] is not None for token in record["tokens"])
            assert cli("verify", "s.json", "-m", weights, "--json").json["verdict"] == "PASS"
        remote = ["--verifier-endpoint", url, "--verifier-model", "default_model", "--tokenizer", weights]
        assert cli("verify", "s.json", *remote, "--n-samples", 40, "--json").json["mean_difference"] < 0.01
