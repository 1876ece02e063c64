"""Reports, drawn from the stored example of each kind of artifact, which every release must open."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import require

import dlm

EXAMPLES = Path(__file__).parents[1] / "examples"
MARKUP = "<img src=x onerror=document.title=1></td><script>document.title=1</script> $\\frac{$"


def without_new_keys(now, then):
    if isinstance(then, dict):
        return {key: without_new_keys(now[key], value) for key, value in then.items()}
    return [without_new_keys(*both) for both in zip(now, then, strict=True)] if isinstance(then, list) else now


def test_every_stored_example_opens_whole():
    for name, artifact in dlm.collect(sorted(EXAMPLES.iterdir())).artifacts:
        stored = json.loads((EXAMPLES / name).read_bytes())
        assert without_new_keys(json.loads(artifact.to_json()), stored) == stored
    assert len(list(EXAMPLES.iterdir())) == 7


@pytest.mark.parametrize(
    ("name", "suffix", "start"),
    [
        ("sweep", "png", b"\x89PNG"),
        ("verdict", "pdf", b"%PDF"),
        ("alignment", "svg", b"<?xml"),
        ("evaluation", "png", b"\x89PNG"),
        ("study", "png", b"\x89PNG"),
    ],
)
def test_figures(cli, name, suffix, start):
    assert cli("report", EXAMPLES / f"{name}.json", "-o", f"out.{suffix}").code == 0
    assert Path(f"out.{suffix}").read_bytes().startswith(start)


def test_the_paper_s_curves_have_no_kind_and_may_never_cross(cli, refused):
    Path("curves").mkdir()
    for tag, scale, kappa in (("big", 9000, 0.4), ("big_rnd0", 9000, None), ("small_shuf1", 2, 0.9)):
        Path(f"curves/{tag}.json").write_text(
            json.dumps({"tag": tag, "d": 8, "scale_clean": scale, "kappa_tau2": kappa})
        )
    Path("curves/other.json").write_text("{}")
    assert "other.json is not a dlm artifact" in cli("report", "curves", "-o", "out.svg").err
    assert all(label in Path("out.svg").read_text() for label in ("shuffled", "beyond the range", "small"))
    assert "not a dlm artifact" in refused("report", "curves/other.json", "-o", "out.png")


def test_the_page_fits_a_phone_fetches_nothing_and_keeps_text_as_text(cli):
    from playwright.sync_api import sync_playwright

    require(shutil.which("chromium"), "chromium is not on the PATH")
    shutil.copytree(EXAMPLES, "folder")
    places = {
        "sweep": ("curve", "sample"),
        "verdict": ("positions", "token"),
        "alignment": ("steps", "target_token"),
        "sample": ("records", "text"),
    }
    for kind, (rows, key) in (places | {"evaluation": ("conditions", "replies")}).items():
        artifact = json.loads((EXAMPLES / f"{kind}.json").read_bytes())
        artifact[rows][0][key] = [MARKUP, *artifact[rows][0][key][1:]] if key == "replies" else MARKUP
        Path(f"folder/{kind}.json").write_text(json.dumps(artifact))
    assert cli("report", "folder", "-o", "page.html").code == 0

    with sync_playwright() as playwright:
        page, fetched = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(Path("page.html").absolute().as_uri())
        assert page.inner_text("body").startswith("dlm report\nConclusions\nVector or system prompt?")
        assert not re.search(r"\b(nll|early_stops|kappa_tau2)\b", page.inner_text("body"))
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert (page.title(), page.inner_text("body").count(MARKUP)) == ("dlm report", 5)
        assert [url for url in fetched if not url.startswith(("file:", "data:"))] == []


@pytest.mark.parametrize(
    "calls",
    ["extract sweep evaluate evaluate", "extract sweep evaluate export sample verify verify"],
    ids=["evaluate", "verify"],
)
def test_in_the_pipeline_a_failed_check_stops_it_and_fails_again(tmp_path, calls):
    """Only make's logic is under test, so a script that writes each output and fails one check stands in for dlm."""
    (tmp_path / "pairs.jsonl").touch()
    (tmp_path / "dlm.sh").write_text(
        f"echo $1 >> calls; mkdir -p out; for last; do :; done; touch $last; [ $1 != {calls.split()[-1]} ]"
    )
    make = ["make", "-f", Path(__file__).parents[2] / "docs" / "pipeline.mk", "DLM=sh dlm.sh"]
    assert [subprocess.run(make, cwd=tmp_path, capture_output=True).returncode for _ in range(2)] == [2, 2]
    assert (tmp_path / "calls").read_text().split() == calls.split()
