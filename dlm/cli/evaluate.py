"""`dlm evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from dlm.cli import options

FAILED = 3


def evaluate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sweep, a vector, or an exported one.")],
    model: Annotated[str, typer.Option("--model", "-m", metavar="MODEL", help=options.MODEL_HELP)],
    kappa: options.Kappa = None,
    layer: options.Layer = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    n_prompts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: all 32 bundled ones, or all of --prompts.")
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Unseen pairs. Preferring their chosen side is the trait.")
    ] = None,
    questions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Records with `question` and `answer`, to test general ability.")
    ] = None,
    judge: options.Judge = None,
    instruction: options.Rival = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = 256,
    temp: options.Temperature = 0.7,
    seed: options.Seed = 0,
    allow_other_model: options.AllowOtherModel = False,
    raw: options.Raw = False,
    template_args: options.TemplateArgs = None,
    backend: options.Backend = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Set a vector beside the system prompt. Exits 3 if it has no clear effect, or does harm."""
    options.at_most_one({"--pairs": pairs, "--judge": judge})
    options.only_with("--pairs or --prompts", pairs or prompts, {"--columns": columns})
    template, named = options.template_args(template_args, raw), options.columns(columns)

    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_evaluation import show_evaluation
    from dlm.engine.loading import load_model
    from dlm.engine.model import Runtime
    from dlm.files.source import Source
    from dlm.steering.jobs.evaluate import EvaluateSettings, run_evaluate
    from dlm.steering.jobs.pair_sets import PairSet
    from dlm.steering.jobs.vectors import VectorFile
    from dlm.steering.jobs.workbench import Workbench

    settings = EvaluateSettings(
        kappa=kappa,
        layer=layer,
        judge=judge,
        instruction=instruction,
        system=system,
        n_prompts=n_prompts,
        max_tokens=max_tokens,
        temperature=temp,
        seed=seed,
        allow_other_model=allow_other_model,
    )
    out = Output(output, as_json, [file, prompts, pairs, questions])
    vector, pair_set = VectorFile.read(file), PairSet.read(pairs, None, named, raw) if pairs else None
    out.readings += [pair_set.reading] if pair_set else []
    prompt_file = out.prompt_file(prompts, {} if pairs else named, raw)
    question_file = Source.read(questions) if questions else None
    with progress_bar() as progress:
        runtime = Runtime(backend, device, dtype, raw, trust_remote_code, template_args=template)
        bench = Workbench(load_model(model, runtime))
        result = run_evaluate(bench, vector, settings, prompt_file, pair_set, question_file, progress)
    out.write(result, show_evaluation)
    raise typer.Exit(0 if result.vector_passes else FAILED)
