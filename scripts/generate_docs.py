"""Writes the command reference and the artifacts' JSON Schemas into docs/, or into the folder given."""

import json
import subprocess
import sys
from pathlib import Path

from dlm.cli.app import app
from dlm.datatypes import Value

INTRODUCTION = "# Commands\n\n`make docs` generates this page from `dlm --help`.\n"


def help_of(*command):
    printed = subprocess.check_output([sys.executable, "-m", "dlm", *command, "--help"], env={"COLUMNS": "112"})
    return f"\n## {' '.join(['dlm', *command])}\n\n```text\n{printed.decode()}```\n"


def schemas():
    # Reading docstrings from the source would slow every start, so only this script asks for it.
    Value.model_config["use_attribute_docstrings"] = True
    from dlm.report.kinds import KINDS

    for artifact in KINDS:
        schema = artifact.model_json_schema()
        schema["required"] = ["kind", "version", *schema["required"]]
        dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        yield artifact.model_fields["kind"].default, json.dumps(dialect | schema, indent=2, ensure_ascii=False) + "\n"


folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs"
(folder / "schemas").mkdir(exist_ok=True)
pages = [help_of(), *(help_of(command.callback.__name__) for command in app.registered_commands)]
(folder / "commands.md").write_text(INTRODUCTION + "".join(pages), "utf-8")
for kind, text in schemas():
    (folder / "schemas" / f"{kind}.schema.json").write_text(text, "utf-8")
