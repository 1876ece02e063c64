"""One pair of texts, explained: its links, its token pairs and the model's scores for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlm.alignment.attribution import Contrast, Differentiable, Method, Prefix, attribute
from dlm.alignment.pairing import Alignments, Partners
from dlm.alignment.schema import Link, Scored, Span, Step
from dlm.alignment.tokens import Side
from dlm.alignment.words import Word
from dlm.datatypes import Floats
from dlm.messages import Prompt


@dataclass(frozen=True)
class TextPair:
    target: str
    contrast: str
    prompt: Prompt = ""
    alignments: Alignments | None = None
    source: str = ""
    """Where the pair came from, for messages."""
    raw: bool = False
    may_be_empty: bool = False
    """A model's reply can be empty, where a user's text is so by mistake."""
    template_args: Mapping[str, Any] | None = None
    """Those of the request, where the texts are recorded replies."""


@dataclass(frozen=True)
class ScoredText:
    text: str
    side: Side | None = None
    logprobs: Floats | None = None
    steered: Floats | None = None

    def over(self, span: Span) -> Scored:
        tokens = self.side.covering(span) if self.side and self.logprobs is not None else []
        logprob = None if self.logprobs is None else float(self.logprobs[tokens].sum())
        shift = None if self.steered is None or logprob is None else float(self.steered[tokens].sum()) - logprob
        return Scored(text=self.text[slice(*span)], span=span, logprob=logprob, steering_shift=shift)


def token_logprobs(model: Differentiable, side: Side) -> Floats:
    """For every index; 0 before the scored ones."""
    asked = [(index, side.ids[index]) for index in side.scored]
    return np.concatenate([np.zeros(side.start), model.logprobs(side.source_ids, side.ids, asked)])


def steps_of(
    target: Side,
    contrast: Side,
    partners: Partners,
    model: Differentiable | None = None,
    prefix: Prefix = "own",
    method: Method | None = None,
) -> list[Step]:
    steps: dict[int, dict[str, object]] = {
        index: {
            "target_index": index,
            "contrast_index": other,
            "target_token": target.labels[index],
            "contrast_token": contrast.labels[other],
            "origin": origin,
        }
        for index, (other, origin) in partners.items()
    }
    if model:
        pair = Contrast(model, target, contrast, partners, prefix)
        for step, own, other in zip(steps.values(), *pair.probabilities(), strict=True):
            step |= {"probability": own, "contrast_prob": other, "contrast_prob_diff": own - other}
        for index, found in (attribute(pair, method) if method else {}).items():
            steps[index] |= {
                "attribution": found.target,
                "contrast_attribution": found.contrast,
                "baseline_score": found.baseline_score,
            }
    return [Step.model_validate(step) for step in steps.values()]


def phrases_of(links: Sequence[Link], target: Sequence[Word], contrast: Sequence[Word]) -> list[tuple[Span, Span]]:
    """The smallest chunks of the two texts that no link leaves."""
    boxes: list[list[int]] = []
    for link in links:
        box = [link.target_word, link.target_word, link.contrast_word, link.contrast_word]
        while touching := [
            b for b in boxes if (b[0] <= box[1] and box[0] <= b[1]) or (b[2] <= box[3] and box[2] <= b[3])
        ]:
            boxes = [other for other in boxes if other not in touching]
            box = [pick(other[side] for other in [box, *touching]) for side, pick in enumerate((min, max, min, max))]
        boxes.append(box)
    return [
        ((target[a].span[0], target[b].span[1]), (contrast[c].span[0], contrast[d].span[1]))
        for a, b, c, d in sorted(boxes)
    ]
