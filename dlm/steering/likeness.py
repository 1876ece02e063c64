"""The default judge: how far a text is from the rejected examples, and how near the chosen ones.

No one view sees every trait. A multilingual embedding is blind to language by design, and nearly blind to length.
So three views are fitted, and each is weighed by how well it tells examples apart that it was not fitted on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import nnls

from dlm.datatypes import Floats
from dlm.errors import DlmError

Features = Callable[[Sequence[str]], Floats]
"""A row of numbers for each text: an embedding, or a classifier's probabilities."""

View = Callable[[Sequence[str]], Floats]
"""A number for each text, higher for the chosen kind."""

FOLDS = 4
# In standard deviations. A view that parts the two sides by less would mostly add its noise.
LEAST_SEPARATION = 0.6
RIDGE = 0.3


@dataclass(frozen=True)
class Likeness:
    score: View
    """0 at the average rejected example, and 1 at the average chosen one."""
    accuracy: float
    """How often a chosen example outscores a rejected one, where neither was fitted on."""


def fit_likeness(embed: Features, chosen: Sequence[str], rejected: Sequence[str]) -> Likeness:
    """`chosen[i]` and `rejected[i]` may answer one prompt, so they are held out together."""
    examples = np.array([chosen, rejected], object)
    known = dict(zip(examples.ravel(), embed([*examples.ravel()]), strict=True))
    fits: list[Callable[..., View]] = [partial(_meaning, embed, known), _spelling, _length]
    weights: Floats = np.zeros(len(fits))
    unseen = np.zeros((*examples.shape, len(fits)))
    if len(chosen) >= FOLDS:
        for out in (np.arange(len(chosen)) % FOLDS == fold for fold in range(FOLDS)):
            views = [fit(*examples[:, ~out]) for fit in fits]
            unseen[:, out] = [np.column_stack([view([*side]) for view in views]) for side in examples[:, out]]
        weights = _discriminant(unseen)
    views = [fit(*examples) for fit in fits]
    if not weights.any():
        meaning = [views[0]([*side]).mean() for side in examples]
        if not meaning[0] - meaning[1] > 1e-10:
            raise DlmError("the judge cannot tell chosen from rejected", "Name another --judge, or none")
        return Likeness(lambda texts: (views[0](texts) - meaning[1]) / (meaning[0] - meaning[1]), 0.5)
    high, low = unseen @ weights

    def score(texts: Sequence[str]) -> Floats:
        summed = sum(weight * view(texts) for weight, view in zip(weights, views, strict=True) if weight)
        return np.asarray((summed - low.mean()) / (high.mean() - low.mean()))

    return Likeness(score, float((np.sign(high[:, None] - low) + 1).mean() / 2))


def _discriminant(values: Floats) -> Floats:
    """Fisher's weights for `[sides, examples, views]`, none of them negative."""
    gaps, spreads = values[0].mean(axis=0) - values[1].mean(axis=0), np.sqrt(values.var(axis=1).mean(axis=0))
    telling = gaps > LEAST_SEPARATION * spreads + 1e-9
    centred = (values - values.mean(axis=(0, 1))).reshape(-1, len(gaps)) * telling
    return np.asarray(nnls(centred, np.repeat([1.0, -1.0], values.shape[1]))[0])


def _meaning(embed: Features, known: dict[str, Floats], chosen: Sequence[str], rejected: Sequence[str]) -> View:
    def embedded(texts: Sequence[str]) -> Floats:
        return np.array([known[text] for text in texts]) if all(text in known for text in texts) else embed(texts)

    high, low = embedded(chosen).mean(axis=0), embedded(rejected).mean(axis=0)
    return lambda texts: (embedded(texts) - (high + low) / 2) @ (high - low)


def _spelling(chosen: Sequence[str], rejected: Sequence[str]) -> View:
    """Ridge regression on runs of characters: language, dialect, case, punctuation and layout."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.kernel_ridge import KernelRidge

    runs = TfidfVectorizer(analyzer=_character_runs, sublinear_tf=True)
    labels = np.repeat([1.0, -1.0], [len(chosen), len(rejected)])
    regression = KernelRidge(alpha=RIDGE).fit(runs.fit_transform([*chosen, *rejected]), labels)
    return lambda texts: np.asarray(regression.predict(runs.transform(texts)))


def _character_runs(text: str) -> list[str]:
    marked = f"\2{text.strip()}\3"
    return [marked[start : start + size] for size in (1, 2, 3, 4) for start in range(len(marked) - size + 1)]


def _length(chosen: Sequence[str], rejected: Sequence[str]) -> View:
    def sizes(texts: Sequence[str]) -> Floats:
        return np.log1p([len(text.strip()) for text in texts])

    high, low = sizes(chosen), sizes(rejected)
    # An empty reply is no more concise than the shortest example.
    least, most = min(*high, *low), max(*high, *low)
    return lambda texts: np.sign(high.mean() - low.mean()) * sizes(texts).clip(least, most)


def telling_label(classify: Features, labels: Sequence[str], chosen: Sequence[str], rejected: Sequence[str]) -> str:
    """The label that most sets the chosen replies apart."""
    return labels[int(np.argmax(classify(chosen).mean(axis=0) - classify(rejected).mean(axis=0)))]
