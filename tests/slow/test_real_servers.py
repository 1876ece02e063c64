"""llama-server and mlx_lm.server, really running."""

import sys
from pathlib import Path

import llama_cpp
import pytest

import dlm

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


def test_from_pairs_to_a_vector_proved_to_run_in_llama_server(cli, llama, smol):
    vector = dlm.run_extract(smol, dlm.PairSet(dlm.PairSet.bundled("tone").pairs[:12]))
    variant = dlm.Variant(kappas=(0.5,), n_prompts=1, max_tokens=8, judge="none")
    Path("sweep.json").write_bytes(dlm.run_sweep(smol, variant, dlm.VectorFile.of(vector)).to_json())
    cli("export", "sweep.json", "--kappa", 0.5, "-o", "tone.gguf")
    Path("dropped.gguf").write_bytes(Path("tone.gguf").read_bytes().replace(b"direction.15", b"direction.00"))

    referee, doses = dlm.LocalReferee(SMOL), [dlm.VectorFile.read("tone.gguf").dose()]
    for served, fraction in (("tone.gguf:1", 1), ("tone.gguf:0.5", 0.5), ("tone.gguf:-1", -1), ("dropped.gguf:1", 0)):
        with llama.serving(SMOL, "F16", "--control-vector-scaled", served, slots=1) as url:
            cli("sample", "-m", "smol", "--endpoint", url, *PROMPT, "-o", "served.json")
        verdict = dlm.run_verify(dlm.parse_traffic(dlm.Source.read("served.json")), referee, doses=doses)
        assert verdict.steering.applied_fraction == pytest.approx(fraction, abs=0.05)
        assert verdict.verdict == ("PASS" if fraction == 1 else "FAIL")
        assert fraction != 1 or verdict.mean_difference < 0.01
