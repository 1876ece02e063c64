"""Real Ollama for tests and evaluations, on loopback, with its files in a scratch folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

from huggingface_hub import constants
from llama_cpp import TOOLS, free_port, until_ready


def program():
    return shutil.which("ollama", path=os.pathsep.join([str(TOOLS / "ollama" / "bin"), os.environ["PATH"]]))


def private_settings(folder, port):
    """Ollama keeps a key in its home, so the model cache is named to stay where it is."""
    own = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(folder), "OLLAMA_NO_CLOUD": "1"}
    return own | {"HOME": str(folder), "HF_HOME": constants.HF_HOME}


@contextmanager
def serving(modelfiles):
    """The URL of a server that has made a model from each Modelfile, under its key."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | private_settings(folder, port)
        with until_ready([program(), "serve"], f"http://127.0.0.1:{port}/", environment):
            for name, path in modelfiles.items():
                subprocess.run(
                    [program(), "create", name, "-f", path], env=environment, check=True, capture_output=True
                )
            yield f"http://127.0.0.1:{port}/v1"
