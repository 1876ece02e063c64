"""Flags that mean the same in every command."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("give a finite number")
    return value


def temperature(value: float | None) -> float | None:
    if value and finite(value) and value < 1e-4:
        raise typer.BadParameter("give 0 for greedy decoding, or at least 0.0001")
    return value


COLUMN_ROLES = (
    *("prompt", "system", "history", "tools", "chosen", "rejected"),
    *("first", "second", "winner", "response", "score", "target", "contrast"),
)
MODEL_HELP = "A Hub id, with an optional @revision, or a folder. It may be a PEFT adapter."

Model = Annotated[str | None, typer.Option("--model", "-m", metavar="MODEL", help=MODEL_HELP)]
Trait = Annotated[Literal["tone", "negtone", "formal", "polite"] | None, typer.Option(help="A bundled trait.")]
Italian = Annotated[bool, typer.Option("--ita", help="Use the Italian pairs and probes.")]
Layer = Annotated[int | None, typer.Option(metavar="N", help="The output of zero-based block N.")]
LayerFraction = Annotated[
    float | None,
    typer.Option(min=0, max=1, callback=finite, metavar="F", help="The layer at this share of the depth."),
]
Prompts = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="One prompt a line, JSON or a table with `prompt`, or a file of pairs."),
]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="ROLE=NAME,...", help="The fields to read, such as chosen=good,rejected=bad,prompt=topic+ask."
    ),
]
MaxTokens = Annotated[int, typer.Option(min=1, metavar="N", help="The longest reply.")]
Temperature = Annotated[
    float, typer.Option("--temp", min=0, callback=temperature, metavar="T", help="Temperature; 0 is greedy.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Fixes the run's random draws.")]
AllowOtherModel = Annotated[
    bool, typer.Option("--allow-other-model", help="Accept a vector that was made with other weights.")
]

Judge = Annotated[
    str | None,
    typer.Option(
        metavar="JUDGE",
        help="What scores the trait: length, regex:PATTERN, cmd:COMMAND, a classifier's or sentence encoder's "
        "NAME[:LABEL], or none.",
    ),
]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="Your application's own system prompt.")]
Rival = Annotated[
    str | None, typer.Option("--instruction", metavar="TEXT", help="The system prompt to set beside the vector.")
]
Steer = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A sweep, vector or export to apply. Several are summed.")
]
Kappa = Annotated[
    float | None,
    typer.Option(
        callback=finite, metavar="K", help="Default: the recommended strength, else the trained one, else 0.2."
    ),
]
Concurrency = Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Requests under way at once.")]
Timeout = Annotated[
    float, typer.Option(min=0.01, max=86400, callback=finite, metavar="SECONDS", help="For each request.")
]

Backend = Annotated[Literal["torch", "mlx"] | None, typer.Option(help="Default: MLX on Apple silicon, else PyTorch.")]
Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="cpu, cuda, cuda:N, mps, or auto for every GPU. MLX: cpu or gpu.")
]
Dtype = Annotated[
    Literal["float32", "bfloat16", "float16"] | None,
    typer.Option(help="Default: the checkpoint's own where the hardware is fast at it, else float32."),
]
PreciseDtype = Annotated[
    Literal["float32", "bfloat16", "float16"] | None, typer.Option(help="Default: float32, if it fits.")
]
Tokenizer = Annotated[str | None, typer.Option(metavar="MODEL", help="A model whose tokenizer alone is used.")]
Raw = Annotated[bool, typer.Option("--raw", help="Leave out the chat template.")]
TemplateArgs = Annotated[
    str | None, typer.Option(metavar="JSON", help='For the chat template, such as {"enable_thinking": false}.')
]
TrustRemoteCode = Annotated[bool, typer.Option("--trust-remote-code", help="Let the checkpoint run its own code.")]

Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Default: a new file in $DLM_DATA or ./data."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the artifact, in place of the summary.")]


def template_args(text: str | None, raw: bool) -> dict[str, Any]:
    at_most_one({"--template-args": text, "--raw": raw})
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads("{}" if text is None else text), dict):
            return arguments
    raise typer.BadParameter('give a JSON object such as {"enable_thinking": false}', param_hint="--template-args")


def columns(text: str | None) -> dict[str, tuple[str, ...]]:
    entries = [entry.partition("=") for entry in text.split(",")] if text else []
    named = {role.strip().lower(): tuple(filter(None, map(str.strip, names.split("+")))) for role, _, names in entries}
    if not all(equals for _, equals, _ in entries) or named.keys() - {*COLUMN_ROLES} or len(named) < len(entries):
        raise typer.BadParameter(
            f"give ROLE=NAME, once each for any of {', '.join(COLUMN_ROLES)}", param_hint="--columns"
        )
    if several := [role for role, names in named.items() if len(names) > 1 and role != "prompt"]:
        raise typer.BadParameter(
            f"only a prompt can be joined from several fields, not {several[0]}", param_hint="--columns"
        )
    return named


def _given(value: Any) -> bool:
    return value is not None and value is not False and value != []


def at_most_one(flags: dict[str, Any]) -> None:
    if len(used := [name for name, value in flags.items() if _given(value)]) > 1:
        raise typer.BadParameter(f"{used[0]} and {used[1]} cannot be used together")


def exactly_one(flags: dict[str, Any]) -> None:
    at_most_one(flags)
    if not any(map(_given, flags.values())):
        raise typer.BadParameter(f"give {' or '.join(flags)}")


def only_with(flag: str, value: Any, dependents: dict[str, Any]) -> None:
    if not _given(value) and (used := [name for name, value in dependents.items() if _given(value)]):
        raise typer.BadParameter(f"{used[0]} needs {flag}")
