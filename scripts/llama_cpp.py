"""Real llama.cpp for tests and evaluations: a SmolLM2 checkpoint as GGUF, and a server on loopback.

python scripts/llama_cpp.py HuggingFaceTB/SmolLM2-135M-Instruct F16    # prints the file's path
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
from safetensors.torch import load_file

from dlm.checkpoints.checkpoint import find_checkpoint

TOOLS = Path(__file__).parents[1] / ".tools"


def program(name):
    return shutil.which(name, path=os.pathsep.join([str(TOOLS / "llama" / "bin"), os.environ["PATH"]]))


def weights(model, precision):
    checkpoint = find_checkpoint(model)
    path = TOOLS / "gguf" / f"{Path(model).name}-{precision}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        if precision == "F32":
            write_gguf(checkpoint, draft)
        else:
            command = [program("llama-quantize"), weights(model, "F32"), draft, precision]
            subprocess.run(command, check=True, capture_output=True)
        draft.replace(path)
    return path


def write_gguf(checkpoint, path):
    config = checkpoint.config
    writer = gguf.GGUFWriter(path, "llama")
    _describe_model(writer, config)
    _describe_tokenizer(writer, checkpoint)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(checkpoint.weight_files[0]).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring dimensions, and transformers the two halves of a head.
            tensor = tensor.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_model(writer, config):
    settings = {
        writer.add_block_count: "num_hidden_layers",
        writer.add_context_length: "max_position_embeddings",
        writer.add_embedding_length: "hidden_size",
        writer.add_feed_forward_length: "intermediate_size",
        writer.add_head_count: "num_attention_heads",
        writer.add_head_count_kv: "num_key_value_heads",
        writer.add_rope_freq_base: "rope_theta",
        writer.add_layer_norm_rms_eps: "rms_norm_eps",
        writer.add_vocab_size: "vocab_size",
        writer.add_bos_token_id: "bos_token_id",
        writer.add_eos_token_id: "eos_token_id",
    }
    for add, name in settings.items():
        add(config[name])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)


def _describe_tokenizer(writer, checkpoint):
    tokenizer = checkpoint.settings("tokenizer.json")
    pieces = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(pieces)
    writer.add_token_types([gguf.TokenType.CONTROL if piece in special else gguf.TokenType.NORMAL for piece in pieces])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.settings("tokenizer_config.json")["chat_template"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def until_ready(command, url, environment=None):
    """Runs a server, and the processes that it starts, for as long as the block lasts."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen([*map(str, command)], env=environment, start_new_session=True, **quiet)
    try:
        for _ in range(1200):
            with suppress(httpx.TransportError):
                if httpx.get(url).is_success:
                    break
            if server.poll() is not None:
                raise RuntimeError(f"{command} exited with {server.returncode}")
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextmanager
def running(command, environment=None):
    """The URL of a server that takes --host and --port, and answers /health once it is ready."""
    port = free_port()
    with until_ready([*command, "--host", "127.0.0.1", "--port", port], f"http://127.0.0.1:{port}/health", environment):
        yield f"http://127.0.0.1:{port}/v1"


def serving(model, precision, *flags, slots=4):
    threads = os.environ.get("OMP_NUM_THREADS", "-1")
    sizes = ["-np", slots, "-c", 256 * slots, "--cache-ram", 0, "-t", threads]
    return running([program("llama-server"), "-m", weights(model, precision), *sizes, *flags])


if __name__ == "__main__":
    print(weights(*sys.argv[1:]))
