import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dlm
from dlm.studies.comparison import log_log_fit
from dlm.studies.manifest import parse_manifest

MANIFEST = """
[sweep]
n_prompts = 3
max_tokens = 6
temperature = 0.3
judge = "none"

[variants]
random = [0, 1, 2]
shuffle = [0]
depths = [0.25, 0.5]
alt = true
"""


def manifest(*models, text=MANIFEST):
    entries = "".join(f'[[models]]\nid = "{model}"\nname = "m{index}"\n' for index, model in enumerate(models))
    Path("study.toml").write_text(text + entries)
    return "study.toml"


def boundaries(summary):
    return {curve["tag"]: curve["kappa_tau2"] for curve in summary["curves"]}


def test_a_study_equals_its_sweeps_and_a_rerun_does_only_what_is_missing(cli, checkpoint):
    arguments = ["study", manifest(checkpoint()), "-o", "out", "--json"]
    summary = cli(*arguments).json
    flags = ["--random", 1, "--n-prompts", 3, "--max-tokens", 6, "--temp", 0.3, "--judge", "none", "--json"]
    alone = cli("sweep", checkpoint(), *flags).json
    assert boundaries(summary)["m0_n3_rnd1"] == pytest.approx(alone["kappa_tau2"], rel=1e-3)
    [model], randoms = summary["models"], sorted(v for tag, v in boundaries(summary).items() if "rnd" in tag)
    assert model["rho_sem"]["value"] == pytest.approx(boundaries(summary)["m0_n3"] / randoms[1])
    assert model["boundary"]["value"] == pytest.approx(model["kappa"]["value"] * model["scale_clean"])

    Path("out/m0_n3_rnd0.sweep.json").unlink()
    Path("out/m0_n3_shuf0.sweep.json").write_text("{")
    again = cli(*arguments)
    assert (again.err.count("done"), again.err.count("unchanged")) == (2, 5)
    assert boundaries(again.json) == pytest.approx(boundaries(summary), rel=1e-3)
    manifest(checkpoint(seed=1))
    assert "unchanged" not in cli(*arguments).err


def test_one_model_s_failure_spares_the_others_and_sets_the_exit_code(cli, checkpoint):
    outcome = cli("study", manifest("./none", checkpoint(), text=MANIFEST.partition("[variants]")[0]), "-o", "out")
    summary = json.loads(Path("out/study.json").read_text())
    assert (outcome.code, list(summary["failures"]), len(summary["models"])) == (1, ["m0"], 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[models]]\nid = "a/b"\n[[models]]\nid = "a/c"\nrevison = "x"', "model 2: `revison`"),
        ('[[models]]\nid = "a/b"\n[[models]]\nid = "c/b"', "model 2: an earlier model"),
        ('[variants]\ndepths = [0.5, 2.0]\n[[models]]\nid = "a/b"', "variants.depths.1"),
        ('[variants]\ntraits = ["witty"]\n[[models]]\nid = "a/b"', "variants.traits.0"),
        ("[sweep]\nfine = true", "`models` is missing"),
        ("models = [", "not TOML"),
    ],
)
def test_a_bad_manifest_is_refused_by_entry(refused, text, cause):
    assert cause in refused("study", manifest(text=text), "-o", "out")


def test_the_bundled_manifests_are_valid():
    paths = sorted((Path(__file__).parents[2] / "manifests").glob("*.toml"))
    assert [len(parse_manifest(dlm.Source.read(path)).curves()) for path in paths] == [17, 14]


def test_the_fit_recovers_a_power_law():
    fit = log_log_fit([1, 10, 100], [3, 300, 30000])
    assert (fit.slope, fit.r_squared) == (pytest.approx(2), pytest.approx(1))


def test_accelerate_s_device_map_gives_the_same_sweep(cli, checkpoint):
    flags = ["sweep", checkpoint(), "--random", 0, "--kappas", 1, "--n-prompts", 2, "--judge", "none", "--json"]
    spread, plain = (cli(*flags, "--backend", "torch", "--device", device).json for device in ("auto", "cpu"))
    assert spread["curve"][1]["nll"] == pytest.approx(plain["curve"][1]["nll"], abs=1e-3)


def test_on_dask_it_survives_the_death_of_a_worker(cli, checkpoint, tmp_path):
    from distributed import Client, LocalCluster

    name = manifest(checkpoint(), checkpoint(seed=1))
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        (tmp_path / "elsewhere").mkdir()
        start = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        start += ["--no-dashboard", "--no-nanny", "--nthreads", "1"]
        workers = [subprocess.Popen(start, cwd=tmp_path / "elsewhere") for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=60)
            study = subprocess.Popen(
                [sys.executable, "-m", "dlm", "study", name, "-o", "far", "--scheduler", cluster.scheduler_address]
            )
            while not list(Path().glob("far/*.json")) and study.poll() is None:
                time.sleep(0.02)
            assert all(client.processing().values()), "both workers should be in the middle of a model"
            workers[0].kill()
            assert study.wait(120) == 0
        finally:
            for worker in workers:
                worker.kill()
    here = cli("study", name, "-o", "here", "--json").json
    assert boundaries(json.loads(Path("far/study.json").read_text())) == pytest.approx(boundaries(here), rel=1e-3)
