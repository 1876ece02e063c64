"""Runs each page's `sh` and `python` blocks as a reader would: in order, from the top of a checkout."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# CI runs the first itself, and test_install.py the second.
RUN_ELSEWHERE = re.compile(r"^(make test|pip install \.) .*$", re.MULTILINE)
OLLAMA_PORT = 11434
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize(
    ("page", "language"),
    [pytest.param(page, each, id=page.stem) for page in PAGES for each in INTERPRETERS if blocks(page, each)],
)
def test_the_page_runs(page, language, llama, ollama, tmp_path):
    servers = [str(Path(program).parent) for program in (llama.program("llama-server"), ollama.program())]
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], *servers])
    }
    if page.stem == "shipping":
        socket.create_server(("127.0.0.1", OLLAMA_PORT)).close()  # Fails where it would reach the user's own Ollama.
        environment |= ollama.private_settings(tmp_path / "ollama", OLLAMA_PORT)
    for name in ("corpora", "manifests", "scripts"):
        (tmp_path / name).symlink_to(ROOT / name)
    command = [*INTERPRETERS[language], RUN_ELSEWHERE.sub("", blocks(page, language))]
    folder = ROOT if page.name == "README.md" else tmp_path
    walk = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)
    try:
        assert walk.wait(timeout=1200) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(walk.pid, signal.SIGKILL)
