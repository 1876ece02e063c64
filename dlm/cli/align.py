"""`dlm align`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dlm.cli import options

if TYPE_CHECKING:
    from dlm.alignment.contrast import TextPair
    from dlm.files.source import Source


def align(
    target: Annotated[str | None, typer.Argument(help="A text, or a sample's .json file.")] = None,
    contrast: Annotated[str | None, typer.Argument(help="The text or sample to set against it.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="What both texts follow or translate.")] = None,
    pairs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="JSON Lines, or a table, of prompt, target, contrast and alignments."),
    ] = None,
    columns: options.Columns = None,
    bitext: Annotated[Path | None, typer.Option(metavar="FILE", help="Lines of `a ||| b`, already split.")] = None,
    split: Annotated[
        Literal["spaces", "words"] | None,
        typer.Option(help="Cut at spaces alone, or at punctuation too. Default: spaces for --bitext, else words."),
    ] = None,
    pharaoh: Annotated[bool, typer.Option("--pharaoh", help="Print zero-based i-j links, a line a pair.")] = False,
    gold: Annotated[Path | None, typer.Option(metavar="FILE", help="Pharaoh links, for the error rate.")] = None,
    gold_base: Annotated[int | None, typer.Option(min=0, max=1, metavar="0|1", help="What --gold counts from.")] = None,
    encoder: Annotated[str | None, typer.Option(metavar="NAME|none", help="Default: LaBSE.")] = None,
    threshold: Annotated[
        float, typer.Option(min=0.01, max=1, callback=options.finite, metavar="P", help="The weakest link kept.")
    ] = 0.5,
    model: options.Model = None,
    tokenizer: options.Tokenizer = None,
    alignments: Annotated[
        str, typer.Option(metavar="auto|position|LIST", help="How tokens pair up; a list is like [[3,4],[4,5]].")
    ] = "auto",
    prefix: Annotated[
        Literal["own", "shared"], typer.Option(help="What a contrast token follows: its own text or the target's.")
    ] = "own",
    attribute: Annotated[
        Literal["saliency", "input_x_gradient", "integrated_gradients"] | None,
        typer.Option(help="Explain each step's score by the tokens before it."),
    ] = None,
    in_full: Annotated[bool, typer.Option("--table", help="Also show every link and every token's score.")] = False,
    source_lang: Annotated[str | None, typer.Option(metavar="CODE", help="For NLLB and mBART.")] = None,
    target_lang: Annotated[str | None, typer.Option(metavar="CODE", help="For NLLB and mBART.")] = None,
    steer: options.Steer = None,
    kappa: options.Kappa = None,
    layer: options.Layer = None,
    allow_other_model: options.AllowOtherModel = False,
    raw: options.Raw = False,
    template_args: options.TemplateArgs = None,
    device: options.Device = None,
    dtype: options.PreciseDtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Link the words of two texts, and explain why a model prefers one."""
    options.exactly_one({"TARGET CONTRAST": target, "--pairs": pairs, "--bitext": bitext})
    options.only_with("CONTRAST", contrast, {"TARGET": target})
    options.only_with(
        "TARGET", target, {"--prompt": prompt, "a list of --alignments": alignments not in ("auto", "position")}
    )
    options.at_most_one({"--model": model, "--tokenizer": tokenizer})
    options.at_most_one({"--pharaoh": pharaoh, "--json": as_json})
    options.only_with("--model", model, {"--attribute": attribute, "--steer": steer})
    options.only_with("--steer", steer, {"--kappa": kappa, "--layer": layer})
    options.at_most_one({"--gold": gold, "--encoder none": (encoder or "").lower() == "none"})
    options.only_with("--gold", gold, {"--gold-base": gold_base})
    options.only_with("--model or --tokenizer", model or tokenizer, {"--template-args": template_args})
    options.only_with("--pairs", pairs, {"--columns": columns})
    template, named = options.template_args(template_args, raw), options.columns(columns)

    from dlm.alignment.jobs.align import DEFAULT_ENCODER, AlignSettings, gold_for, run_align
    from dlm.alignment.jobs.explainer import Explainer
    from dlm.alignment.readers import parse_alignments, parse_contrasts
    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_alignment import show_alignment, show_pharaoh, warn_of_alignment
    from dlm.cli.terminal import notice
    from dlm.engine.model import Runtime
    from dlm.files.columns import Reading
    from dlm.files.source import Source
    from dlm.steering.jobs.vectors import VectorFile

    samples = [Path(text) for text in (target, contrast) if text and _names_a_sample(text)]
    if not samples and target and contrast and os.path.isfile(target) and os.path.isfile(contrast):  # noqa: PTH113
        notice("These are read as two texts, not as files. For files of texts, use --pairs or --bitext.")
    # Like any filter, --pharaoh leaves no file behind unless one is named.
    out = Output(output, as_json, [pairs, bitext, gold, *samples, *(steer or [])], keep=not pharaoh)
    if pairs:
        out.readings.append(Reading())
        sources = [Source.read(pairs, named, raw)]
        texts = parse_contrasts(sources[0], out.readings[0])
    else:
        texts, sources = _read(target, contrast, prompt, samples, bitext)
    settings = AlignSettings(
        encoder=encoder or DEFAULT_ENCODER,
        threshold=threshold,
        already_split=split == "spaces" if split else bool(bitext),
        alignments=parse_alignments(alignments),
        prefix=prefix,
        attribute=attribute,
        device=device,
        dtype=dtype,
    )
    truth = gold_for(Source.read(gold), texts, settings, gold_base, notice) if gold else None
    runtime = Runtime("torch", device, dtype, raw, trust_remote_code, template_args=template)
    name = model or tokenizer
    explainer = Explainer(name, runtime, source_lang, target_lang, weights=bool(model)) if name else None
    with progress_bar() as progress:
        doses = (
            explainer.doses([*map(VectorFile.read, steer)], kappa, layer, allow_other_model)
            if explainer and steer
            else []
        )
        result = run_align(texts, settings, explainer, doses, truth, sources, progress)
    warn_of_alignment(result, [pair.alignments or settings.alignments for pair in texts])
    out.write(result, show_pharaoh if pharaoh else lambda result: show_alignment(result, in_full))


def _names_a_sample(text: str) -> bool:
    return text.endswith(".json") and len(text) < 255 and "\0" not in text and (" " not in text or Path(text).is_file())


def _read(
    target: str | None,
    contrast: str | None,
    prompt: str | None,
    samples: list[Path],
    bitext: Path | None,
) -> tuple[list["TextPair"], list["Source"]]:
    from dlm.alignment.contrast import TextPair
    from dlm.alignment.readers import pair_samples, parse_bitext
    from dlm.files.source import Source

    if bitext:
        source = Source.read(bitext)
        return parse_bitext(source), [source]
    if len(samples) == 2:
        sources = [Source.read(path) for path in samples]
        return pair_samples(*sources), sources
    return [TextPair(str(target), str(contrast), prompt or "")], []
