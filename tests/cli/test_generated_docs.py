"""The generated pages are current, the schemas describe real artifacts, and links lead somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).parents[2]


def test_make_docs_would_change_nothing(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate_docs.py", tmp_path], check=True)
    generated = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.*")]
    assert len(generated) == 8
    assert [name for name in generated if (tmp_path / name).read_bytes() != (ROOT / "docs" / name).read_bytes()] == []


@pytest.mark.parametrize("example", sorted((ROOT / "tests/examples").glob("*.json")), ids=lambda path: path.stem)
def test_each_stored_example_fits_its_own_schema_and_no_other(example):
    artifact = json.loads(example.read_bytes())
    validators = {
        path.name: jsonschema.Draft202012Validator(json.loads(path.read_bytes()))
        for path in (ROOT / "docs/schemas").iterdir()
    }
    fitting = [name for name, validator in validators.items() if validator.is_valid(artifact)]
    assert fitting == [f"{artifact['kind']}.schema.json"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda p: p.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
