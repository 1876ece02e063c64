"""`dlm extract`."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import typer

from dlm.cli import options


def extract(
    pairs: Annotated[
        Path | None,
        typer.Argument(metavar="PAIRS", help="JSON, JSON Lines, Parquet, CSV, TSV, a workbook or a .dlm document."),
    ] = None,
    negative: Annotated[
        Path | None, typer.Argument(metavar="NEGATIVE", help="With two text files: the rejected texts, one a line.")
    ] = None,
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The behaviour in a sentence, in place of pairs.")
    ] = None,
    instructions: Annotated[
        tuple[str, str] | None, typer.Option(metavar="TOWARD AWAY", help="The same, with its opposite.")
    ] = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    system: options.System = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The longest reply. Default: 48, or 192 if the trait needs.")
    ] = None,
    trait: options.Trait = None,
    ita: options.Italian = False,
    states: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Arrays `chosen` and `rejected`, in place of a model."),
    ] = None,
    model: options.Model = None,
    layer: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N...]|all|auto", help="Default: half the depth; for `train`, all but the first and last."
        ),
    ] = None,
    layerfrac: options.LayerFraction = None,
    method: Annotated[
        Literal["svd", "mean", "train"] | None,
        typer.Option(
            help="The differences' first singular vector (the default for pairs), their mean, "
            "or gradient descent (the default for an instruction)."
        ),
    ] = None,
    pool: Annotated[
        Literal["mean", "last", "diff"], typer.Option(help="A reply's tokens: all, the last, or those that differ.")
    ] = "diff",
    judge: options.Judge = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show a pair as it will be read, and stop.")] = False,
    raw: options.Raw = False,
    template_args: options.TemplateArgs = None,
    backend: options.Backend = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Turn a sentence, or preference pairs, into a steering vector."""
    words = {"--instruction": instruction, "--instructions": instructions}
    asked = instructions if instruction is None else (instruction, None)
    options.exactly_one({"PAIRS": pairs, **words, "--trait": trait, "--states": states})
    options.only_with("--instruction", asked, {"--prompts": prompts, "--system": system, "--max-tokens": max_tokens})
    options.exactly_one({"--model": model, "--states": states})
    options.at_most_one({"--layer": layer, "--layerfrac": layerfrac})
    options.only_with(
        "--model", model, {"--layerfrac": layerfrac, "--dry-run": dry_run, "--method train": method == "train"}
    )
    options.only_with("--instruction or --layer auto", asked or layer == "auto", {"--judge": judge})
    options.at_most_one({"--ita": ita, **words, "--states": states})
    layers = _layers(layer)
    states_layer = _only_layer(layers) if states else None
    options.only_with("one file of PAIRS or --prompts", (pairs and not negative) or prompts, {"--columns": columns})
    template, named = options.template_args(template_args, raw), options.columns(columns)

    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_vector import show_pooled, show_vector
    from dlm.engine.loading import load_model, tokenizer_of
    from dlm.engine.model import Runtime
    from dlm.files.source import Source
    from dlm.steering.instructing import require_usable
    from dlm.steering.jobs.extract import ExtractSettings, extract_from_states, run_extract
    from dlm.steering.jobs.judges import DEFAULT_JUDGE
    from dlm.steering.jobs.pair_sets import PairSet, teaching_prompts
    from dlm.steering.jobs.train import require_trainable
    from dlm.steering.jobs.workbench import Workbench

    out = Output(output, as_json, [pairs, negative, states, prompts], keep=not dry_run)
    if states:
        out.write(
            extract_from_states(Source.read(states), states_layer, "mean" if method == "mean" else "svd"), show_vector
        )
        return
    runtime = Runtime(backend, device, dtype, raw, trust_remote_code, template_args=template)
    bench = cache(lambda: Workbench(load_model(str(model), runtime)))
    settings = ExtractSettings(
        layers=layers, layerfrac=layerfrac, method=method, pool=pool, judge=judge or DEFAULT_JUDGE
    )
    with progress_bar() as progress:
        if asked:
            prompt_file = out.prompt_file(prompts, named, raw)
            require_usable(asked, teaching_prompts(prompt_file))  # Before a model loads.
            pair_set = PairSet.instructed(
                bench().model,
                asked,
                progress,
                prompt_file=prompt_file,
                system=system,
                max_tokens=max_tokens,
                judge=settings.judge,
            )
        elif pairs:
            pair_set = replace(PairSet.read(pairs, negative, named, raw), italian=ita)
            out.readings.append(pair_set.reading)
        else:
            pair_set = PairSet.bundled(str(trait), ita)
        if method == "train":
            require_trainable(pair_set)
        vector = None if dry_run else run_extract(bench(), pair_set, settings, progress)
    if vector:
        out.write(vector, lambda vector: show_vector(vector, pair_set.pairs))
    else:
        show_pooled(tokenizer_of(str(model), runtime), pair_set.pairs, pool)
        out.tell_readings()


def _layers(text: str | None) -> tuple[int, ...] | Literal["all", "auto"] | None:
    if text is None:
        return None
    if text in ("all", "auto"):
        return "all" if text == "all" else "auto"
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise typer.BadParameter("give numbers such as 8,15, `all` or `auto`", param_hint="--layer") from None


def _only_layer(layers: tuple[int, ...] | str | None) -> int | None:
    if layers is None:
        return None
    if isinstance(layers, str) or len(layers) > 1 or layers[0] < 0:
        raise typer.BadParameter("--states holds one layer; give its number", param_hint="--layer")
    return layers[0]
