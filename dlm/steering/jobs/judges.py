"""From a judge's name to a function that scores replies."""

import math
import re
import subprocess
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import numpy as np
import orjson
from scipy.special import expit

from dlm.checkpoints.checkpoint import Checkpoint, find_checkpoint
from dlm.datatypes import Floats
from dlm.engine.model import Model
from dlm.engine.torch.judges import Classifier, SentenceEncoder, is_classifier
from dlm.errors import DlmError, summarise
from dlm.messages import Prompt, last_turn
from dlm.steering.judge import Judge, Transcript, by_reply
from dlm.steering.likeness import Likeness, fit_likeness, telling_label
from dlm.steering.pairs import Pair
from dlm.steering.schema import Trait

DEFAULT_JUDGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Where the examples are the model's own replies, likeness becomes nearly a yes or a no, as a person would judge it.
STEEPNESS = 12
LEAST_ACCURACY = 0.65
NOTABLY_LONGER = 1.2


def is_command(name: str) -> bool:
    return name.startswith("cmd:")


def recorded_name(name: str) -> str:
    """For a file. A command line may hold a key, and must never be run from there."""
    return "cmd:" if is_command(name) else name


def make_judge(name: str, trait: Trait | None, model: Model, max_tokens: int | None = None) -> Judge | None:
    """Nothing where there can be no judge. Its examples are cut to `max_tokens`, as the replies will be."""
    if name.lower() == "none" or (name == DEFAULT_JUDGE and (trait is None or trait.chosen == trait.rejected)):
        return None
    if name == "length":
        worst, best = (0, math.inf) if trait and trait.length_ratio > NOTABLY_LONGER else (math.inf, 0)
        count = by_reply(lambda _, texts: np.array([len(_tokens(model, text)) for text in texts], float))
        return Judge(name, count, worst, best)
    if name.startswith("regex:"):
        pattern = _compiled(name.removeprefix("regex:"))
        found = by_reply(lambda _, texts: np.array([bool(pattern.search(text)) for text in texts], float))
        return Judge(name, found, is_rate=True)
    if is_command(name):
        return Judge(recorded_name(name), by_reply(partial(_run, name.removeprefix("cmd:"))), -math.inf, math.inf)
    repository, _, label = name.rpartition(":") if ":" in name[2:] else (name, "", "")
    checkpoint = find_checkpoint(repository)
    if is_classifier(checkpoint):
        return _classifier_judge(checkpoint, label, trait, model)
    return _likeness_judge(name, checkpoint, trait, model, max_tokens) if trait else None


def trait_check(name: str, model: Model) -> Callable[[Sequence[Pair]], bool]:
    """A test of whether the chosen sides of some pairs show a trait that the rejected ones lack."""

    def shows_trait(pairs: Sequence[Pair]) -> bool:
        trait = Trait.of("", pairs)
        if name == DEFAULT_JUDGE:
            differ = trait.chosen != trait.rejected
            return differ and _likeness(find_checkpoint(name), model, trait).accuracy >= LEAST_ACCURACY
        if not (judge := make_judge(name, trait, model)):
            return True
        prompts = [pair.prompt for pair in pairs]
        return judge.finds_gain(*judge.score([Transcript(prompts, side) for side in (trait.chosen, trait.rejected)]))

    return shows_trait


def _likeness_judge(name: str, checkpoint: Checkpoint, trait: Trait, model: Model, max_tokens: int | None) -> Judge:
    length = min(filter(None, (max_tokens, trait.max_tokens)), default=None)

    def cut(texts: Sequence[str]) -> list[str]:
        return [model.tokenizer.decode(_tokens(model, text)[:length]) for text in texts]

    examples = trait.model_copy(update={"chosen": cut(trait.chosen), "rejected": cut(trait.rejected)})
    # The encoder loads when first asked, by which time the sweep has given back its cache.
    fitted = cache(lambda: _likeness(checkpoint, model, examples))
    if not trait.max_tokens:
        return Judge(name, by_reply(lambda _, texts: fitted().score(texts)))
    return Judge(name, by_reply(lambda _, texts: expit(STEEPNESS * (fitted().score(cut(texts)) - 0.5))), is_rate=True)


def _likeness(checkpoint: Checkpoint, model: Model, trait: Trait) -> Likeness:
    return fit_likeness(_encoder(checkpoint, model.runtime.device, model.runtime.dtype), trait.chosen, trait.rejected)


def _classifier_judge(checkpoint: Checkpoint, label: str, trait: Trait | None, model: Model) -> Judge:
    classify = _classifier(checkpoint, model.runtime.device, model.runtime.dtype)
    if not label:
        label = telling_label(classify, classify.labels, trait.chosen, trait.rejected) if trait else classify.labels[-1]
    known = [each.casefold() for each in classify.labels]
    if label.casefold() not in known:
        raise DlmError(f"{checkpoint.id} has no label `{label}`", f"Choose from {', '.join(classify.labels)}")
    column = known.index(label.casefold())
    probability = by_reply(lambda _, texts: classify(texts)[:, column])
    return Judge(f"{checkpoint.id}:{classify.labels[column]}", probability, is_rate=True)


def _tokens(model: Model, text: str) -> list[int]:
    return model.tokenizer.encode_text(text, start_token=False)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise DlmError(
            f"the judge's pattern is broken ({summarise(error)})", "Write it as for Python's `re`"
        ) from error


def _run(command: str, prompts: Sequence[Prompt], replies: Sequence[str]) -> Floats:
    records = [{"prompt": last_turn(prompt), "reply": reply} for prompt, reply in zip(prompts, replies, strict=True)]
    lines = b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records)
    ran = subprocess.run(command, shell=True, input=lines, capture_output=True, check=False)
    remedy = "Have it read one JSON object a line, with `prompt` and `reply`, and print one number for each"
    if ran.returncode:
        last_words = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200] or "no message"
        raise DlmError(f"the judge's command exited with {ran.returncode} ({last_words})", remedy)
    try:
        numbers = np.array(ran.stdout.split(), float)
    except ValueError as error:
        raise DlmError(
            f"the judge's command printed something that is no number ({summarise(error)})", remedy
        ) from error
    if len(numbers) != len(replies) or not np.isfinite(numbers).all():
        finite = np.isfinite(numbers).sum()
        raise DlmError(f"the judge's command gave {finite} finite numbers for {len(replies)} replies", remedy)
    return numbers


_encoder = lru_cache(maxsize=1)(SentenceEncoder)


_classifier = lru_cache(maxsize=1)(Classifier)
