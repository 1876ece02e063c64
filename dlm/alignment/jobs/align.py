"""Making an alignment artifact."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from dlm.alignment.artifacts import AlignmentArtifact
from dlm.alignment.attribution import Method, Prefix
from dlm.alignment.contrast import ScoredText, TextPair, phrases_of, steps_of, token_logprobs
from dlm.alignment.differences import differences_of
from dlm.alignment.error_rate import Gold, error_rate
from dlm.alignment.jobs.explainer import Explainer
from dlm.alignment.links import THRESHOLD, Encoder, link_words
from dlm.alignment.pairing import Alignments, pair_tokens
from dlm.alignment.readers import parse_gold
from dlm.alignment.schema import AlignedPair, Link, Phrase, ScoredLink, Step
from dlm.alignment.tokens import Side
from dlm.alignment.words import Word, words_of
from dlm.datatypes import Floats, Progress, Value, silent
from dlm.errors import DlmError
from dlm.files.envelope import Provenance
from dlm.files.source import Source, located
from dlm.files.tags import name_of
from dlm.steering.jobs.vectors import Dose, adapters_of, combined

DEFAULT_ENCODER = "sentence-transformers/LaBSE"


class AlignSettings(Value):
    encoder: str = DEFAULT_ENCODER
    threshold: float = THRESHOLD
    already_split: bool = False
    alignments: Alignments = "auto"
    prefix: Prefix = "own"
    attribute: Method | None = None
    device: str | None = None
    dtype: str | None = None


def run_align(
    pairs: Sequence[TextPair],
    settings: AlignSettings | None = None,
    explainer: Explainer | None = None,
    doses: Sequence[Dose] = (),
    gold: Sequence[Gold] | None = None,
    sources: Sequence[Source] = (),
    progress: Progress = silent,
) -> AlignmentArtifact:
    settings = settings or AlignSettings()
    pairs = [_without_repeated_prompt(pair, explainer) for pair in pairs]
    # Every pair is checked before any long work.
    words, sides = zip(*(_prepared(pair, settings, explainer) for pair in pairs), strict=True)
    if settings.encoder.lower() == "none":
        links: list[list[Link]] = [[] for _ in pairs]
    else:
        links = link_words(
            words, word_encoder(settings.encoder, settings.device, settings.dtype), settings.threshold, progress
        )

    if adapters_of(doses):
        raise DlmError("`align` steers with vectors, and this is an adapter", "Give the file that it was exported from")
    shifts = combined(doses)
    aligned, scored_links, steps = [], [], []
    for index, pair in enumerate(pairs):
        with located(pair.source):
            # Steps first: their passes also give all that the words need.
            found = _steps(pair, sides[index], links[index], settings, explainer)
            texts = [
                _scored(text, side, explainer, shifts)
                for text, side in zip((pair.target, pair.contrast), sides[index], strict=True)
            ]
        aligned.append(_described(pair, texts, words[index], links[index]))
        steps += [step.model_copy(update={"pair": index}) for step in found]
        scored_links += [_scored_link(index, link, aligned[-1]) for link in links[index]]
        progress("Scoring", index + 1, len(pairs))
    recorded = settings.model_dump() | {"steer": [dose.described() for dose in doses]}
    if explainer:
        recorded |= {"tokenizer": explainer.name, "languages": [explainer.source_language, explainer.target_language]}
        recorded |= explainer.tokenizer.settings
    result = AlignmentArtifact(
        tag=name_of(explainer.name if explainer else "words"),
        word_links=scored_links,
        steps=steps,
        pairs=aligned,
        provenance=Provenance.of(
            explainer.identity if explainer else None, recorded, [*sources, *(d.source for d in doses)]
        ),
    )
    return result.model_copy(update={"error_rate": error_rate(result.linked_words(), gold)}) if gold else result


def gold_for(
    source: Source, pairs: Sequence[TextPair], settings: AlignSettings, base: int | None, warn: Callable[[str], None]
) -> list[Gold]:
    counts = [[len(words_of(text, settings.already_split)) for text in (p.target, p.contrast)] for p in pairs]
    gold, found_base = parse_gold(source, [(first, second) for first, second in counts], base)
    if base is None and found_base:
        warn(f"{source.name} never uses 0 and reaches past the last word, so it is read as counting from 1.")
    return gold


@lru_cache(maxsize=1)
def word_encoder(name: str = DEFAULT_ENCODER, device: str | None = None, dtype: str | None = None) -> Encoder:
    from dlm.engine.torch.word_encoder import WordEncoder

    return WordEncoder(name, device, dtype)


def _without_repeated_prompt(pair: TextPair, explainer: Explainer | None) -> TextPair:
    """inseq's users give whole texts, each starting with the prompt."""
    lead = pair.prompt.rstrip() if isinstance(pair.prompt, str) else ""
    rests = [text.removeprefix(lead) for text in (pair.target, pair.contrast) if lead and text.startswith(lead)]
    if len(rests) < 2 or not all(rest.strip() and not rest[0].isalnum() for rest in rests):
        return pair
    if explainer and not explainer.continues_prompt(pair):
        return pair
    return replace(pair, prompt=lead, target=rests[0], contrast=rests[1])


def _prepared(
    pair: TextPair, settings: AlignSettings, explainer: Explainer | None
) -> tuple[tuple[list[Word], list[Word]], tuple[Side | None, Side | None]]:
    with located(pair.source):
        words = words_of(pair.target, settings.already_split), words_of(pair.contrast, settings.already_split)
        if not all(words) and not pair.may_be_empty:
            raise DlmError(f"the {'contrast' if words[0] else 'target'} is empty", "Give text on both sides")
        given = _alignments(pair, settings)
        if not explainer and given != "auto":
            raise DlmError("alignments pair tokens, and there is no tokenizer", "Pass -m or --tokenizer")
        if not explainer or not all(words):
            return words, (None, None)
        target, contrast = explainer.sides(pair)
        pair_tokens(target, contrast, given)
        return words, (target, contrast)


def _alignments(pair: TextPair, settings: AlignSettings) -> Alignments:
    return settings.alignments if pair.alignments is None else pair.alignments


def _scored(text: str, side: Side | None, explainer: Explainer | None, shifts: dict[int, Floats]) -> ScoredText:
    if not (side and explainer and (model := explainer.model)):
        return ScoredText(text, side)
    plain = ScoredText(text, side, token_logprobs(model, side))
    if not shifts:
        return plain
    with model.steered(shifts):
        return replace(plain, steered=token_logprobs(model, side))


def _steps(
    pair: TextPair,
    sides: tuple[Side | None, Side | None],
    links: Sequence[Link],
    settings: AlignSettings,
    explainer: Explainer | None,
) -> list[Step]:
    target, contrast = sides
    if not (target and contrast and explainer):
        return []
    partners = pair_tokens(target, contrast, _alignments(pair, settings), links)
    return steps_of(target, contrast, partners, explainer.model, settings.prefix, settings.attribute)


def _described(
    pair: TextPair, texts: Sequence[ScoredText], words: Sequence[Sequence[Word]], links: Sequence[Link]
) -> AlignedPair:
    (target, contrast), phrases = texts, phrases_of(links, *words)
    return AlignedPair(
        prompt=pair.prompt,
        target=pair.target,
        contrast=pair.contrast,
        source_tokens=list(target.side.source_labels) if target.side else [],
        target_tokens=target.side.labels if target.side else [],
        contrast_tokens=contrast.side.labels if contrast.side else [],
        target_words=[target.over(word.span) for word in words[0]],
        contrast_words=[contrast.over(word.span) for word in words[1]],
        phrases=[Phrase(target=target.over(a), contrast=contrast.over(b)) for a, b in phrases],
        differences=differences_of(target, contrast, words, phrases),
        added_spaces=(bool(target.side and target.side.added_space), bool(contrast.side and contrast.side.added_space)),
    )


def _scored_link(index: int, link: Link, pair: AlignedPair) -> ScoredLink:
    return ScoredLink(
        **dict(link),
        pair=index,
        target_logprob=pair.target_words[link.target_word].logprob,
        contrast_logprob=pair.contrast_words[link.contrast_word].logprob,
    )
