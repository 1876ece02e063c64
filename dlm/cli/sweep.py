"""`dlm sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from dlm.cli import options

MAX_KAPPA = 1e4


def sweep(
    checkpoint: Annotated[str | None, typer.Argument(metavar="MODEL", help=options.MODEL_HELP)] = None,
    model: options.Model = None,
    trait: options.Trait = None,
    vector: Annotated[Path | None, typer.Option(metavar="FILE", help="A vector, in place of a trait.")] = None,
    random: Annotated[int | None, typer.Option(min=0, metavar="SEED", help="Sweep a random direction.")] = None,
    shuffle: Annotated[int | None, typer.Option(min=0, metavar="SEED", help="Permute the vector's entries.")] = None,
    layer: options.Layer = None,
    layerfrac: options.LayerFraction = None,
    fine: Annotated[bool, typer.Option("--fine", help="Close in on the boundary, to 5%.")] = False,
    kappas: Annotated[str | None, typer.Option(metavar="K,K,...", help="Only these strengths, and 0.")] = None,
    predict: Annotated[bool, typer.Option("--predict", help="Predict the range from s; generate nothing.")] = False,
    negative: Annotated[bool, typer.Option("--negative", help="Steer away from the trait.")] = False,
    ita: options.Italian = False,
    alt: Annotated[bool, typer.Option("--alt", help="Use the second set of probes.")] = False,
    n_prompts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: 16 probes, or all of --prompts.")
    ] = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    system: options.System = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The longest reply. Default: 32, or what the trait needs.")
    ] = None,
    temp: options.Temperature = 0.7,
    judge: options.Judge = None,
    instruction: options.Rival = None,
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
    """Find how hard a vector can be pushed, and the strength to ship."""
    options.exactly_one({"MODEL": checkpoint, "--model": model})
    options.at_most_one({"--trait": trait, "--vector": vector})
    options.at_most_one({"--random": random, "--shuffle": shuffle})
    options.at_most_one({"--random": random, "--vector": vector})
    options.at_most_one({"--layer": layer, "--layerfrac": layerfrac})
    options.at_most_one({"--fine": fine, "--kappas": kappas, "--predict": predict})
    options.at_most_one({"--alt": alt, "--prompts": prompts})
    strengths = None if kappas is None else _kappas(kappas)
    options.only_with("--prompts", prompts, {"--columns": columns})
    template, named = options.template_args(template_args, raw), options.columns(columns)

    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_sweep import show_sweep, warn_of_sweep
    from dlm.engine.loading import load_model
    from dlm.engine.model import Runtime
    from dlm.steering.jobs.judges import DEFAULT_JUDGE
    from dlm.steering.jobs.sweep import Variant, run_sweep
    from dlm.steering.jobs.vectors import VectorFile
    from dlm.steering.jobs.workbench import Workbench

    variant = Variant(
        trait=trait or "tone",
        random=random,
        shuffle=shuffle,
        layer=layer,
        layerfrac=layerfrac,
        fine=fine,
        kappas=strengths,
        predict=predict,
        negative=negative,
        ita=ita,
        alt=alt,
        n_prompts=n_prompts,
        system=system,
        temperature=temp,
        judge=judge or DEFAULT_JUDGE,
        instruction=instruction,
        seed=seed,
        allow_other_model=allow_other_model,
    )
    variant = variant.model_copy(update={"max_tokens": max_tokens} if max_tokens else {})
    out = Output(output, as_json, [vector, prompts])
    vector_file = VectorFile.read(vector) if vector else None
    prompt_file = out.prompt_file(prompts, named, raw)
    with progress_bar() as progress:
        bench = Workbench(
            load_model(
                checkpoint or str(model),
                Runtime(backend, device, dtype, raw, trust_remote_code, template_args=template),
            )
        )
        result = run_sweep(bench, variant, vector_file, prompt_file, progress)
    warn_of_sweep(result)
    out.write(result, show_sweep)


def _kappas(text: str) -> tuple[float, ...]:
    try:
        kappas = tuple(float(part) for part in text.split(","))
    except ValueError:
        raise typer.BadParameter("give numbers such as 0.2,0.5,1", param_hint="--kappas") from None
    if not all(0 <= kappa <= MAX_KAPPA for kappa in kappas):
        raise typer.BadParameter(
            f"give strengths from 0 to {MAX_KAPPA:g}; --negative steers the other way", param_hint="--kappas"
        )
    return kappas
