"""From a judge's name to a function that scores texts."""

from functools import cache, lru_cache

from dlm.checkpoints.checkpoint import Checkpoint, find_checkpoint
from dlm.engine.model import Runtime
from dlm.engine.torch.judges import Classifier, SentenceEncoder, is_classifier
from dlm.errors import DlmError
from dlm.steering.judge import Judge, axis_judge, telling_label
from dlm.steering.schema import Trait

DEFAULT_JUDGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def make_judge(name: str, trait: Trait | None, runtime: Runtime) -> tuple[str | None, Judge | None]:
    """The judge `NAME` or `NAME:LABEL` under its full name, or nothing where there can be none."""
    if name.lower() == "none" or (name == DEFAULT_JUDGE and trait is None):
        return None, None
    model, _, label = name.rpartition(":") if ":" in name[2:] else (name, "", "")
    checkpoint = find_checkpoint(model)
    if is_classifier(checkpoint):
        return _classifier_judge(checkpoint, label, trait, runtime)
    if trait is None:
        return None, None
    # The encoder loads when first asked, by which time the sweep has given back its cache.
    fitted = cache(lambda: axis_judge(_encoder(checkpoint, runtime.device, runtime.dtype), trait))
    return name, lambda texts: fitted()(texts)


def _classifier_judge(checkpoint: Checkpoint, label: str, trait: Trait | None, runtime: Runtime) -> tuple[str, Judge]:
    classify = _classifier(checkpoint, runtime.device, runtime.dtype)
    label = label or telling_label(classify, classify.labels, trait)
    known = [each.casefold() for each in classify.labels]
    if label.casefold() not in known:
        raise DlmError(f"{checkpoint.id} has no label `{label}`", f"Choose from {', '.join(classify.labels)}")
    column = known.index(label.casefold())
    return f"{checkpoint.id}:{classify.labels[column]}", lambda texts: classify(texts)[:, column]


_encoder = lru_cache(maxsize=1)(SentenceEncoder)


_classifier = lru_cache(maxsize=1)(Classifier)
