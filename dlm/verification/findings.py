"""The likely cause, in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

from dlm.verification.noise import Noise, Precision
from dlm.verification.odds import BENEFIT_OF_THE_DOUBT, CLEAR, Tests, band_of
from dlm.verification.paired import TOLERANCE, Paired
from dlm.verification.replay import Replay
from dlm.verification.schema import Deployment

OPENING_DOMINATES = 1.3
PLACES_NAMED = 5
MOST_WORTH_STATING = 0.5


@dataclass(frozen=True)
class Context:
    """What is known beside the tests' results."""

    replays: Sequence[Replay]
    expect: Precision = "full"
    full_noise: Noise | None = None
    four_bit_noise: Noise | None = None
    suspect: str | None = None
    unread: Sequence[tuple[str, str]] = ()
    """The place of each entry that held no completion, and why."""
    by_adapter: bool = False

    @property
    def set_aside(self) -> dict[str, list[str]]:
        """The places, by reason."""
        places = defaultdict(list)
        for place, reason in [*self.unread, *((each.record.place, each.set_aside) for each in self.replays)]:
            if reason:
                places[reason].append(place)
        return places

    def places(self, indices: Iterable[int]) -> list[str]:
        return [self.replays[index].record.place or f"reply {index + 1}" for index in indices]

    @property
    def extra_prompt_tokens(self) -> int:
        """By the server's own count, how much longer its typical prompt is than the reference's."""
        extra = [
            counted - len(each.prompt_ids)
            for each in self.replays
            if each.steps
            and not each.doubt
            and each.prompt_ids
            and (counted := len(each.record.prompt_ids or []) or each.record.prompt_tokens)
        ]
        return median_low(extra) if extra else 0


def findings_of(tests: Tests, context: Context) -> list[str]:
    parts = (_of_steering, _of_values, _of_text, of_share, _of_records, of_set_aside, _of_power)
    return [finding for part in parts for finding in part(tests, context)]


def _of_steering(tests: Tests, context: Context) -> Iterator[str]:
    if tests.deployment:
        yield _deployed(tests.deployment, "adapter" if context.by_adapter else "vector")
    elif tests.steered:
        yield "Without log-probabilities from the server, the vector's strength cannot be measured."


def _deployed(found: Deployment, what: str) -> str:
    low, high = found.interval
    estimate = f"{found.applied_fraction:.2f} of the calibrated strength ({low:.2f} to {high:.2f})"
    side = "later" if found.layer_offset > 0 else "earlier"
    hint = (
        "Check the model's name in the request." if what == "adapter" else "llama.cpp drops a file that it cannot use."
    )
    return {
        "applied": f"The {what} is applied, at {estimate}.",
        "absent": f"The {what} is absent: the server applies {estimate}. {hint}",
        "reversed": f"The {what} is reversed: the server applies {estimate}.",
        "mis-scaled": f"The {what} is mis-scaled: the server applies {estimate}.",
        "another layer": f"The {what} is at another layer: {abs(found.layer_offset)} {side} than it was calibrated.",
        "unresolved": f"The {what}'s strength is not settled. The best fit is {estimate}.",
    }[found.state]


def _of_values(tests: Tests, context: Context) -> Iterator[str]:
    paired, extra = tests.paired, context.extra_prompt_tokens
    if paired and paired.scaled_by:
        yield f"The log-probabilities are temperature-scaled, by {paired.scaled_by:.2g}. That was undone."
    explained = tests.deployment is not None and tests.deployment.state not in ("applied", "unresolved")
    if paired and tests.accuses("paired") and not explained:
        yield f"{_cause(paired, context)}: {size_of(paired)}."
    elif paired and context.full_noise and paired.gap > 1.2 * TOLERANCE * context.full_noise.level and not explained:
        yield f"The weights look quantised, within what --expect {context.expect} allows: {size_of(paired)}."
    if extra:
        inserted = next((f' It added "{each.inserted[:200]}".' for each in context.replays if each.inserted), "")
        yield f"By its own count the server's prompt differs from the reference's by {extra:+d} tokens.{inserted}"


def _cause(paired: Paired, context: Context) -> str:
    odd = context.places(at for at, reply in paired.replies.items() if reply.log_odds() > BENEFIT_OF_THE_DOUBT)
    fine = sum(reply.log_odds() < -CLEAR and reply.excess < 0.6 for reply in paired.replies.values())
    limit = context.four_bit_noise
    beyond_quantising = limit is not None and paired.gap > limit.level * (1.1 if context.expect != "4bit" else 1)
    if context.extra_prompt_tokens > 1 or (context.extra_prompt_tokens and not beyond_quantising):
        return "A hidden system prompt or another template is likely"
    if odd and fine >= max(len(paired.replies) // 4, 1):
        return f"Only {len(odd)} of the replies differ, as if another model served some requests"
    if paired.opening_ratio > OPENING_DOMINATES and not beyond_quantising:
        return "A hidden system prompt or another template is likely, as replies differ most where they open"
    if beyond_quantising:
        return "Another model is likely, as the difference is more than 4-bit rounding would cause"
    return "Quantised weights are likely, or a close relative such as a fine-tune"


def _listed(places: Sequence[str]) -> str:
    return ", ".join(places[:PLACES_NAMED]) + ", …" * (len(places) > PLACES_NAMED)


def size_of(paired: Paired) -> str:
    return (
        f"log-probabilities differ by {paired.gap:.2g} nats, "
        f"{paired.gap / paired.noise.level:.1f} times the honest noise of {paired.noise.level:.2g}"
    )


def _of_text(tests: Tests, context: Context) -> Iterator[str]:
    values_match = tests.paired is not None and not tests.accuses("paired")
    if tests.accuses("suspect"):
        yield f"Another model wrote the text: {context.suspect} explains it far better than the reference."
    if values_match and (tests.accuses("emitted") or tests.accuses("suspect")):
        yield (
            "The log-probabilities did not produce this text: they are the reference's, and the tokens are not "
            "plausible draws from them. Another model wrote it, or a sampler hotter than the one declared."
        )
    elif not tests.paired and tests.accuses("emitted"):
        yield "The tokens are too surprising for the reference: another model is likely, or a hotter sampler."
    if any(test and test.shows_a_penalty for test in (tests.paired, tests.emitted)):
        yield (
            "The server applies a repetition penalty that the requests did not ask for. Only the tokens that no "
            "penalty touches were tested."
        )
    elif tests.cooler and not tests.accuses("suspect"):
        yield "Another sampler is likely: the text is more predictable than declared, as with top-k, top-p or cooling."


def _of_records(tests: Tests, context: Context) -> Iterator[str]:
    records = [each.record for each in context.replays]
    if filler := sum(record.placeholders for record in records):
        yield f"Left out {filler} placeholder log-probabilities, such as speculative decoding leaves."
    if not tests.paired and any(token.logprob is not None for record in records for token in record.tokens):
        yield (
            "The log-probabilities could not be compared, so only the text was tested: their tokens do not spell "
            "the reply, or they were taken after truncation or a penalty."
        )
    elif not tests.paired:
        yield "There are no log-probabilities to compare, so only the text could be tested."
    if undeclared := sum(record.temperature is None or record.is_constrained for record in records):
        yield f"The text of {undeclared} replies is untested: they declare no temperature, or follow a grammar."
    if tests.untested > tests.tokens / 2:
        yield f"Neither test could use {tests.untested} of the {tests.tokens} tokens, which is too many for a pass."


def of_share(tests: Tests, context: Context) -> Iterator[str]:
    odd, share = tests.accused(), tests.share
    if share and odd and share.interval[1] < 1:
        yield (
            f"{len(odd)} of the replies stand out ({_listed(context.places(odd))}). Another model answered about "
            f"{share.value:.0%} of the requests ({share.interval[0]:.0%} to {share.interval[1]:.0%})."
        )


def of_set_aside(tests: Tests, context: Context) -> Iterator[str]:
    for reason, places in context.set_aside.items():
        yield f"Set aside {len(places)} ({_listed(places)}): {reason}."
    if tests.leaves_too_much_out and tests.untested <= tests.tokens / 2:
        yield "Too many replies were set aside for a pass, since another model could have written those."


def _of_power(tests: Tests, context: Context) -> Iterator[str]:
    band = band_of(tests.probability())
    if band == "UNCERTAIN" and not (tests.leaves_too_much_out and tests.untested <= tests.tokens / 2):
        needed = tests.tokens_needed()
        yield (
            f"Too little evidence: about {needed} more tokens would settle it."
            if needed
            else "More tokens like these would not settle it. Record a default `dlm sample`, and verify that."
        )
    if "PASS" not in band:
        return
    yield from of_limits(tests, context)
    if not tests.emitted or tests.emitted.expected_log_ratio < BENEFIT_OF_THE_DOUBT:
        yield "There was too little testable text to rule out another model writing while this one scores it."
    if tests.suspect is None and not tests.is_cleared_by_greedy_text:
        yield "This cannot exclude a smaller model that writes at a lower temperature; name one with --suspect."


def of_limits(tests: Tests, context: Context) -> Iterator[str]:
    """What a pass leaves open."""
    if tests.paired:
        tolerated = TOLERANCE * tests.paired.noise.level
        yield f"This cannot rule out changes under {tolerated:.2g} nats, which pass as noise."
    elif tests.is_cleared_by_greedy_text:
        yield "Greedy text cannot rule out 8-bit weights, or a change of prompt that the model hardly heeds."
    else:
        yield "Sampled text alone cannot rule out quantised weights or a hidden system prompt."
    if tests.share and (most := tests.share.interval[1]) < MOST_WORTH_STATING:
        yield (
            f"Up to {most:.{0 if most >= 0.1 else 1}%} of the requests could have gone to another model unseen. "
            "To lower that, use `dlm sample --rule-out`."
        )
    else:
        yield "These replies are too few or too short to show whether only some requests go to another model."
    if all(each.record.place.startswith("record") for each in context.replays):
        yield (
            "A server that recognises an audit could answer these requests honestly, and others not. "
            "To rule that out, verify a log of your application's own traffic."
        )
