"""A vector in the terminal: whether it works on held-out pairs, and whether its pairs agree."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from rich.text import Text

from dlm.checkpoints.tokenizer import Tokenizer
from dlm.cli.terminal import notice, number, plain, show, table
from dlm.report.vector_text import outcome_of, training_line, warnings_of
from dlm.steering.artifacts import VectorArtifact
from dlm.steering.pairs import Pair
from dlm.steering.pooling import Pooling, pooled_sides

DISSENTERS_SHOWN = 10


def show_vector(vector: VectorArtifact, pairs: Sequence[Pair] = ()) -> None:
    show(plain(outcome_of(vector), "bold"))
    if vector.training:
        show(f"{vector.tag}: {training_line(vector)}")
    else:
        _show_agreement(vector, pairs)


def _show_agreement(vector: VectorArtifact, pairs: Sequence[Pair]) -> None:
    trait = vector.trait
    kept_back = len(trait.sweep_questions) + len(trait.evaluation_questions) if trait else 0
    layers = table(["layer", "scale s", "explained variance", "mean cosine", "pairs that agree"])
    for found in vector.directions:
        layers.add_row(
            number(found.layer, "d"),
            number(found.scale_clean, ".4g"),
            number(found.explained_variance),
            number(float(np.mean(found.agreement))),
            f"{sum(cosine > 0 for cosine in found.agreement)} of {vector.n_pairs - kept_back}",
        )
    show(f"{vector.tag}: {vector.n_pairs} pairs, width {len(vector.directions[0].direction)}", layers)
    if not kept_back:
        _show_dissenters(np.mean([found.agreement for found in vector.directions], axis=0).tolist(), pairs)
    if vector.swing_by_layer:
        swings = ", ".join(f"{layer}: {swing:.2f}" for layer, swing in vector.swing_by_layer.items())
        show(f"Swing in the trait at equal cost, by layer: {swings}")
    for warning in warnings_of(vector):
        notice(warning)
    if vector.sink_pairs and pairs:
        notice(f"The first pair that was left out: {pairs[vector.sink_pairs[0]].source}.")


def show_pooled(tokenizer: Tokenizer, pairs: Sequence[Pair], pooling: Pooling) -> None:
    show(f"The first pair of {len(pairs):,}, with its pooled tokens between ⟦ and ⟧:")
    for name, side in zip(("chosen", "rejected"), pooled_sides(tokenizer, pairs[0], pooling), strict=True):
        marks, text = [i - side.passage.start in side.positions for i in range(len(side.passage.ids))], Text()
        for marked, run in groupby(zip(marks, side.passage.ids, strict=True), itemgetter(0)):
            spelt = b"".join(tokenizer.token_bytes[token] for _, token in run).decode(errors="replace")
            text += plain(f"⟦{spelt}⟧", "bold green") if marked else plain(spelt)
        show("", Text(name, "bold"), text)


def _show_dissenters(agreement: list[float], pairs: Sequence[Pair]) -> None:
    if idle := [pairs[i].source or f"pair {i + 1}" for i, cosine in enumerate(agreement) if cosine == 0 and pairs]:
        notice(f"{len(idle)} of the pairs add nothing, as when both sides are the same. The first: {idle[0]}.")
    against = sorted((cosine, index) for index, cosine in enumerate(agreement) if cosine < 0)
    if not against:
        show("No pair pulls the other way.")
        return
    rows = table(["cosine", "pair"], "chosen" if pairs else None)
    for cosine, index in against[:DISSENTERS_SHOWN]:
        cells = [pairs[index].source.rpartition(", ")[2], pairs[index].chosen] if pairs else [f"row {index}"]
        rows.add_row(number(cosine), *map(plain, cells))
    more = "; `agreement` in the file lists them all" if len(against) > DISSENTERS_SHOWN else ""
    show("", f"Pulling the other way: {len(against)} of {len(agreement)}{more}", rows)
