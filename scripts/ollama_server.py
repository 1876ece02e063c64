"""Real Ollama for tests and evaluations, on loopback, with its files in a scratch folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

from llama_cpp import TOOLS, free_port, until_ready


def program():
    return shutil.which("ollama", path=os.pathsep.join([str(TOOLS / "ollama" / "bin"), os.environ["PATH"]]))


@contextmanager
def serving(modelfiles, **settings):
    """The URL of a server that has made a model from each Modelfile, under its key."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        own = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": folder, "HOME": folder, "OLLAMA_NO_CLOUD": "1"}
        environment = os.environ | own | settings
        with until_ready([program(), "serve"], f"http://127.0.0.1:{port}/", environment):
            for name, path in modelfiles.items():
                subprocess.run(
                    [program(), "create", name, "-f", path], env=environment, check=True, capture_output=True
                )
            yield f"http://127.0.0.1:{port}/v1"
