"""What was exported, and the commands that serve it and prove it."""

import re
from pathlib import Path
from shlex import quote

from dlm.cli.terminal import notice, show
from dlm.steering.jobs.export import Exported, gguf_name, is_gguf
from dlm.steering.jobs.vectors import Dose, VectorFile

LLAMA_SERVER, OLLAMA, VLLM = (f"http://127.0.0.1:{port}/v1" for port in (8080, 11434, 8000))


def show_vector(vector: VectorFile, dose: Dose, path: Path, model: str | None) -> None:
    model, out = model or vector.model.get("model_id", "MODEL"), quote(str(path))
    _announce(vector, f"Wrote {path}: layer {', '.join(map(str, dose.shifts))}, {_strength(dose)}")
    if is_gguf(path):
        _recipe("llama-server", f"llama-server -m {quote(gguf_name(model))} --control-vector {out}")
        _proof("llama.cpp starts even when it ignores a vector", quote(model), LLAMA_SERVER, quote(model), out)
    else:
        _recipe("In your own transformers or mlx-lm code", f"with dlm.steer(model, {str(path)!r}): ...")
    notice("For Ollama, vLLM and other servers that take no vector, export it --as lora or --as weights.")


def show_adapter(vector: VectorFile, exported: Exported, path: Path, merged: bool) -> None:
    fitted = exported.fitted
    kind = (
        "a model with " * merged + f"a rank-{fitted.adapter.rank} adapter on {len(fitted.adapter.changes)} projections"
    )
    _announce(vector, f"Wrote {path}: {kind}, {_strength(exported.dose)}")
    show(f"# Of the vector's effect on held-out text, the adapter misses {fitted.in_words}.")
    name = re.sub(r"[^a-z0-9]+", "-", path.name.lower().removesuffix(".gguf")).strip("-") or "steered"
    model, out = quote(exported.model), quote(str(path))
    if merged:
        _recipe("vLLM", f"vllm serve {out} --served-model-name {name}")
        _recipe("transformers, with its extra `serving`", f"transformers serve {out}")
        _recipe("mlx-lm", f"mlx_lm.server --model {out}")
        _recipe(
            "llama-server or Ollama, after llama.cpp's converter. Ollama's own can split text wrongly",
            f"python convert_hf_to_gguf.py {out} --outfile {quote(f'{path}.gguf')}",
            f"llama-server -m {quote(f'{path}.gguf')}",
            f"ollama create {name} -f {quote(str(exported.modelfile))}",
        )
        _proof("here for vLLM", name, VLLM, out)
    elif is_gguf(path):
        weights = gguf_name(exported.model)
        _recipe(
            'llama-server. A request may set its own strength: "lora": [{"id": 0, "scale": 0.5}]',
            f"llama-server -m {quote(weights)} --lora {out}",
        )
        _recipe(
            f"Ollama. Put {weights} beside the Modelfile, or change its FROM line",
            f"ollama create {name} -f {quote(str(exported.modelfile))}",
        )
        _proof(f"here for Ollama; llama-server is at {LLAMA_SERVER}", name, OLLAMA, model, out)
        notice("For vLLM and transformers, give -o a folder. For mlx-lm, export it --as weights.")
    else:
        _recipe("vLLM", f"vllm serve {model} --enable-lora --lora-modules {quote(f'{name}={path}')}")
        _recipe("transformers, with peft installed", f"model = AutoModelForCausalLM.from_pretrained({str(path)!r})")
        _proof("here for vLLM", name, VLLM, model, out)
        notice("For llama-server and Ollama, give -o a .gguf file. For mlx-lm, export it --as weights.")


def _announce(vector: VectorFile, line: str) -> None:
    notice(line)
    for caveat in vector.caveats:
        notice(f"Warning: {caveat}")


def _strength(dose: Dose) -> str:
    return "as it stood" if dose.kappa is None else f"at κ = {dose.kappa:.3g}"


def _recipe(title: str, *commands: str) -> None:
    show("", f"# {title}", *commands)


def _proof(remark: str, served: str, url: str, model: str, steer: str | None = None) -> None:
    _recipe(
        f"Prove that it arrived ({remark})",
        f"dlm sample -m {served} --endpoint {url} -o served.json",
        f"dlm verify served.json -m {model}" + (f" --steer {steer}" if steer else ""),
    )
