"""A vector in words, for the terminal and the page alike."""

from collections.abc import Iterator

from dlm.report.tables import layers_of
from dlm.steering.artifacts import VectorArtifact

LARGE_LENGTH_GAP = 5


def outcome_of(vector: VectorArtifact) -> str:
    if not (check := vector.held_out):
        return f"A vector was made from {vector.n_pairs} examples. It has not been checked on others."
    away = "" if check.away_accuracy is None else f", and {check.away_accuracy:.0%} when steered away"
    remedy = " Try more pairs that all show the one trait." if vector.training else " Try --method train."
    return (
        f"The vector {'works' if check.helps else 'does nothing'} on {check.pairs} held-out pairs: the steered model "
        f"prefers the chosen side in {check.accuracy:.0%}, against {check.plain_accuracy:.0%} unsteered{away}."
    ) + remedy * (not check.helps)


def training_line(vector: VectorArtifact) -> str:
    assert vector.training
    return (
        f"Trained at {layers_of(vector.directions)}, to κ = {vector.training.kappa:.3g}. In {vector.training.steps} "
        f"steps the held-out loss fell from {vector.training.plain_loss:.3g} to {vector.training.loss:.3g}."
    )


def warnings_of(vector: VectorArtifact) -> Iterator[str]:
    if same := vector.same_difference:
        yield (
            f"Every pair differs in the same way, {same[0][:40]!r} against {same[1][:40]!r}, so the vector may be "
            "those words and no trait. Vary the wording."
        )
    if vector.unstable_layers:
        yield f"Left out, since their sign is unstable: layers {', '.join(map(str, vector.unstable_layers))}."
    if vector.sink_pairs:
        yield f"Left out where a reply is only attention sinks: {len(vector.sink_pairs)} pairs."
    if abs(gap := vector.length_gap or 0) >= LARGE_LENGTH_GAP and not vector.training:
        side = "longer" if gap > 0 else "shorter"
        yield f"Chosen replies are {abs(gap):.0f} tokens {side} on average, so the vector may steer length too."
