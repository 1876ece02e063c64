"""`dlm extract`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dlm.cli import options


def extract(
    pairs: Annotated[
        Path | None,
        typer.Argument(metavar="[PAIRS]", help="JSON Lines of prompt, chosen, rejected and tags."),
    ] = None,
    trait: options.Trait = None,
    ita: options.Italian = False,
    states: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Arrays `chosen` and `rejected`, in place of a model."),
    ] = None,
    model: options.Model = None,
    layer: Annotated[str | None, typer.Option(metavar="N[,N...]|all", help="Default: half the depth.")] = None,
    layerfrac: options.LayerFraction = None,
    method: Annotated[
        Literal["svd", "mean"], typer.Option(help="The differences' first singular vector, or their mean.")
    ] = "svd",
    raw: options.Raw = False,
    backend: options.Backend = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Turn preference pairs into a steering vector."""
    options.exactly_one({"PAIRS": pairs, "--trait": trait, "--states": states})
    options.exactly_one({"--model": model, "--states": states})
    options.at_most_one({"--layer": layer, "--layerfrac": layerfrac})
    options.only_with("--model", model, {"--layerfrac": layerfrac})
    options.only_with("--trait", trait, {"--ita": ita})
    layers = _layers(layer)
    states_layer = _only_layer(layers) if states else None

    from dlm.cli.show_vector import show_vector
    from dlm.cli.terminal import Delivery, progress_bar
    from dlm.formats.text import Source
    from dlm.models.loading import Runtime, load_model
    from dlm.runs.extract import ExtractSettings, PairSet, extract_from_states, run_extract
    from dlm.runs.workbench import Workbench

    delivery = Delivery(output, as_json, [pairs, states])
    if states:
        delivery.deliver(extract_from_states(Source.read(states), states_layer, method), show_vector)
        return
    pair_set = PairSet.read(pairs) if pairs else PairSet.bundled(str(trait), ita)
    with progress_bar() as progress:
        bench = Workbench(load_model(str(model), Runtime(backend, device, dtype, raw, trust_remote_code)))
        vector = run_extract(
            bench, pair_set, ExtractSettings(layers=layers, layerfrac=layerfrac, method=method), progress
        )
    delivery.deliver(vector, lambda vector: show_vector(vector, pair_set.pairs))


def _layers(text: str | None) -> tuple[int, ...] | Literal["all"] | None:
    if text is None:
        return None
    if text == "all":
        return "all"
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise typer.BadParameter("give numbers such as 8,15, or `all`", param_hint="--layer") from None


def _only_layer(layers: tuple[int, ...] | str | None) -> int | None:
    if layers is None:
        return None
    if isinstance(layers, str) or len(layers) > 1 or layers[0] < 0:
        raise typer.BadParameter("--states holds one layer; give its number", param_hint="--layer")
    return layers[0]
