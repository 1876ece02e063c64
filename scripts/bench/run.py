"""Times dlm and its peers in turns, each in a process of its own, and prints the ratios."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import commands
from workload import ROOT, Workload

from dlm.checkpoints.checkpoint import find_checkpoint

HERE = Path(__file__).parent
PEER_PYTHON = ROOT / ".peers" / "bin" / "python"
MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
SAMPLERS = ["generate_8", "continuous_batching", "llama_server"]
PEERS = {
    "sweep": ["steering_vectors", "generate", "products", "mlx_lm"],
    "sweep_raw": ["hook", "products"],
    "fine": ["even_grid", "equally_sure_grid"],
    "extract_shared": ["repeng", "cvector_generator"],
    "extract_unshared": ["steering_vectors"],
    "extract_turns": ["products"],
    "sample": ["generate_64", "mlx_lm"],
    "sample_uneven": SAMPLERS,
    "sample_system": SAMPLERS,
    "sample_ending": ["generate_64", *SAMPLERS],
    "verify": ["requeries"],
    "verify_long": ["products"],
    "align": ["simalign", "inseq"],
    "attribute": ["inseq"],
    "integrate": ["inseq"],
    "startup": [],
}
SCRIPTS = dict.fromkeys(PEERS["fine"], "ours.py") | {"mlx_lm": "theirs_mlx.py"}
# These serve several cases, and learn which from the job.
SHARED_SCRIPTS = dict.fromkeys(PEERS["sample_ending"], "theirs_sample.py") | {"products": "ours.py"}
ONLY_ON = {"products": "torch", "mlx_lm": "mlx"}
QUIET = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1"}


@dataclass(frozen=True)
class Timing:
    process: float
    peak_bytes: int
    printed: str
    work: float | None = None
    units: int | None = None
    attention: float = 0
    """The multiplications of causal attention, over those with weights."""


def timed(job, *command, exits=(0,)):
    started, environment = time.perf_counter(), os.environ | QUIET | {"DLM_DATA": job.folder}
    with job.file("stdout").open("wb") as out, job.file("stderr").open("wb") as err:
        process = subprocess.Popen([*map(str, command)], env=environment, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) not in exits:
        sys.exit(f"{command} failed:\n{job.file('stderr').read_text()[-3000:]}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(seconds, peak, job.file("stdout").read_text(errors="replace"))


def side(job, script, name):
    python = PEER_PYTHON if script == "theirs.py" else sys.executable
    timing = timed(job, python, HERE / script, name, json.dumps(asdict(job)))
    return replace(timing, **json.loads(timing.printed.splitlines()[-1]))


def ours(job, case, api_only):
    """The work through the API; the process and its memory through the real command, where there is one."""
    alone = side(job, "ours.py", case)
    if api_only or not hasattr(commands, case):
        return alone
    whole = timed(job, sys.executable, "-m", "dlm", *getattr(commands, case)(job), exits=(0, 3, 4))
    return replace(whole, work=alone.work, units=alone.units)


def theirs(job, case, peer):
    if peer in SHARED_SCRIPTS:
        return side(job, SHARED_SCRIPTS[peer], peer)
    if peer != "cvector_generator":
        return side(job, SCRIPTS.get(peer, "theirs.py"), f"{case}_{peer}")
    tools = [sys.executable, ROOT / "scripts" / "llama_cpp.py"]
    weights = timed(job, *tools, job.model, "F32" if job.dtype == "float32" else "F16").printed.strip()
    units = side(job, "theirs.py", "write_cvector_input").units
    files = [part for name in ("positive", "negative") for part in (f"--{name}-file", job.file(f"{name}.txt"))]
    flags = ["-m", weights, *files, "--method", "mean", "-t", os.cpu_count(), "-o", job.file("theirs.gguf")]
    whole = timed(job, "llama-cvector-generator", *flags)
    return replace(whole, work=whole.process, units=units)


def applies(peer, job):
    if peer in ("cvector_generator", "llama_server"):
        return find_checkpoint(job.model).config["model_type"] == "llama"
    return ONLY_ON.get(peer, job.backend) == job.backend


def compare(job, case, peers, arguments):
    job = replace(job, case=case)
    if case.startswith("verify"):
        side(job, "ours.py", "write_replies")
    runs = [
        {"dlm": ours(job, case, arguments.api_only)} | {peer: theirs(job, case, peer) for peer in peers}
        for _ in range(arguments.rounds)
    ]
    best = {name: min((run[name] for run in runs), key=lambda timing: timing.work) for name in runs[0]}
    if products := best.get("products"):
        best["products, with attention's"] = replace(products, work=products.work * (1 + products.attention))
    for name, timing in best.items():
        work, process = timing.work / best["dlm"].work, timing.process / best["dlm"].process
        whole = f"{timing.process:.1f} ({process:.1f}×)" if not name.startswith("products") else ""
        row(case, name, timing.units, f"{timing.work:.2f} ({work:.2f}×)", whole, f"{timing.peak_bytes / 1e9:.2f}")


def time_startup(job):
    for name, arguments in commands.without_a_model(job).items():
        timings = [timed(job, sys.executable, "-m", "dlm", *arguments, exits=(0, 2)) for _ in range(3)]
        best = min(timings, key=lambda timing: timing.process)
        row(name, "dlm", "", "", f"{best.process:.2f}", f"{best.peak_bytes / 1e9:.2f}")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def hardware_for(model, backend):
    """Asked in another process: a child's peak memory is never reported as less than its parent's."""
    asked = subprocess.check_output([sys.executable, HERE / "hardware.py", model, backend or ""], text=True)
    return json.loads(asked)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(PEERS)}; default all")
    parser.add_argument("--models", nargs="+", default=MODELS[:1], help=f"`all` is {', '.join(MODELS)}")
    parser.add_argument("--sizes", nargs="+", type=float, default=[1], help="multiples of the usual input")
    parser.add_argument("--peers", nargs="*", help="only these; with none named, dlm alone")
    parser.add_argument("--api-only", action="store_true", help="do not run dlm's command as well")
    parser.add_argument("--backend", choices=["torch", "mlx"], help="default: as dlm chooses")
    parser.add_argument("--rounds", type=int, default=1, help="the best round of each side counts")
    parser.add_argument("--bitext", help="`a ||| b` lines for align; default: the bundled pairs, across languages")
    arguments = parser.parse_args()
    os.environ["PATH"] += os.pathsep + str(ROOT / ".tools" / "llama" / "bin")

    for model in MODELS if arguments.models == ["all"] else arguments.models:
        hardware = hardware_for(model, arguments.backend)
        for size in arguments.sizes:
            print(f"\n{model} at size {size:g}: {', '.join(hardware.values())}\n")
            print("| Work | Tool | Units | Work, s | Process, s | Peak, GB |\n|---|---|--:|--:|--:|--:|")
            with tempfile.TemporaryDirectory() as folder:
                job = Workload(model, **hardware, size=size, folder=folder, bitext_file=arguments.bitext)
                for case in arguments.cases or PEERS:
                    wanted = PEERS[case] if arguments.peers is None else arguments.peers
                    peers = [peer for peer in PEERS[case] if peer in wanted and applies(peer, job)]
                    time_startup(job) if case == "startup" else compare(job, case, peers, arguments)


if __name__ == "__main__":
    main()
