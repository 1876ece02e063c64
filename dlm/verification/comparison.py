"""Whether one model answered the same requests on two occasions. It takes no weights, tokenizer or verifier."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

import numpy as np

from dlm.endpoints.records import Record
from dlm.errors import DlmError
from dlm.verification import drift
from dlm.verification.evidence import Evidence
from dlm.verification.findings import Context, of_limits, of_set_aside, of_share, size_of
from dlm.verification.independence import REPEAT
from dlm.verification.noise import Noise
from dlm.verification.odds import BENEFIT_OF_THE_DOUBT, Tests, band_of
from dlm.verification.paired import compared
from dlm.verification.replay import Replay, Step
from dlm.verification.schema import Earlier, Verdict
from dlm.verification.twins import Twins, by_request, request_of, tokens_in, whole_text
from dlm.verification.verdict import verdict_of

ADVICE = "Too little of the replies could be compared. Use two runs of a default `dlm sample`."
ONLY_NEW = "the earlier file does not have its request"
# An endpoint whose repeats lie further apart than these could hide another model in its noise.
LOUDEST_NOISE, MOST_PARTING = 0.3, 0.25


def compare(new: Sequence[Record], old: Sequence[Record], name: str, unread: Sequence[tuple[str, str]] = ()) -> Verdict:
    new_groups, old_groups = by_request(new), by_request(old)
    if not new_groups.keys() & old_groups.keys():
        raise DlmError(_why_no_request_is_shared(new, old), "Send the same requests with `dlm sample --like`").at(name)
    pairs, replays = _paired_up(new, old, new_groups, old_groups)
    repeats = [Twins(old[a], old[b]) for group in old_groups.values() for a, b in pairwise(group)]
    counts = [(p.new.prompt_tokens, p.old.prompt_tokens) for p in pairs.values()]
    extra = median_low([now - then for now, then in counts if now and then] or [0])

    noise, parting = drift.own_noise(repeats, old), drift.own_parting(repeats)
    evidence = Evidence.joined([twins.evidence(at) for at, twins in pairs.items()])
    paired = compared(evidence, noise, longer_prompt=abs(extra) > 1)
    scored = set(evidence.record[np.isfinite(paired.gaps)].tolist())
    greedy = {at: twins for at, twins in pairs.items() if twins.new.temperature == 0}
    by_text = {at: twins for at, twins in greedy.items() if at not in scored}
    sampled = {at: twins for at, twins in pairs.items() if at not in scored and at not in greedy}
    p_value = drift.wording_p_value([*sampled.values()])
    is_too_noisy = noise.level > LOUDEST_NOISE if scored else parting > MOST_PARTING
    tests = Tests(
        tokens=sum(tokens_in(twins.new) for twins in pairs.values()),
        paired=paired if scored else None,
        emitted=drift.parting_test(by_text, drift.PARTING_UNDER_ANOTHER_PROMPT if abs(extra) > 1 else parting),
        wording=p_value and math.log(drift.ACCUSING_P / p_value) + BENEFIT_OF_THE_DOUBT,
        unexplained_share=float(is_too_noisy),
        unbuilt_share=len(sampled) / len(pairs),
    )
    context = Context(replays, unread=unread)
    findings = [*_causes(tests, by_text, parting, extra), *of_share(tests, context)]
    findings += of_set_aside(replace(tests, unexplained_share=0, unbuilt_share=0), context)
    if only_old := len(old_groups.keys() - new_groups.keys()):
        findings.append(f"{only_old} of the earlier requests were not sent again.")
    findings += _limits(tests, context, len(sampled), is_too_noisy)
    if not scored:
        noise = Noise(parting, source="the chance that greedy replies part at a token")
    verdict = verdict_of(tests, evidence, noise, context, findings)
    entry = Earlier(
        name=name,
        created=min(filter(None, (record.created for record in old)), default=None),
        verdict=verdict.verdict,
        gap=verdict.gap,
        parted=sum(twins.part for twins in greedy.values()) / len(greedy) if greedy else None,
    )
    assert verdict.replies
    replies = verdict.replies.model_copy(update={"tested": len(pairs)})
    return verdict.model_copy(update={"n_tokens": tests.tokens, "history": [entry], "replies": replies})


def over_time(verdicts: Sequence[Verdict]) -> Verdict:
    """From one against each earlier sample: the worst of them, with when the change came."""
    if all(each.history[0].created for each in verdicts):
        verdicts = sorted(verdicts, key=lambda each: each.history[0].created or 0)
    history = [each.history[0] for each in verdicts]
    failed = [at for at, each in enumerate(history) if "FAIL" in each.verdict]
    if not failed:
        return max(reversed(verdicts), key=lambda each: "PASS" in each.verdict).model_copy(update={"history": history})
    worst, after = verdicts[failed[-1]], [each for each in history[failed[-1] :] if "PASS" in each.verdict]
    when = f"The change came after {history[failed[-1]].dated} and before {after[0].dated if after else 'this sample'}."
    if not all(each.created for each in history):
        when += " Some files have no dates, so they are taken in the order given."
    elif any("PASS" in each.verdict for each in history[: failed[-1]]):
        when += " Older samples match this one, so the endpoint has changed back."
    return worst.model_copy(update={"history": history, "findings": [when] * (len(history) > 1) + worst.findings})


def _paired_up(
    new: Sequence[Record], old: Sequence[Record], new_groups: dict[str, list[int]], old_groups: dict[str, list[int]]
) -> tuple[dict[int, Twins], list[Replay]]:
    """Each new reply with an earlier one. A repeat counts only if its text is new."""
    pairs, reasons = {}, {}
    for request, group in new_groups.items():
        earlier, seen = old_groups.get(request), set()
        for turn, at in enumerate(group):
            if not earlier or whole_text(new[at]) in seen:
                reasons[at] = REPEAT if earlier else ONLY_NEW
            else:
                pairs[at] = Twins(new[at], old[earlier[turn % len(earlier)]])
            seen.add(whole_text(new[at]))
    replays = [
        Replay(record, [Step(t.id, t.token or "", t) for t in record.tokens], False, set_aside=reasons.get(at, ""))
        for at, record in enumerate(new)
    ]
    return dict(sorted(pairs.items())), replays


def _why_no_request_is_shared(new: Sequence[Record], old: Sequence[Record]) -> str:
    earlier = {str(record.prompt): request_of(record) for record in old}
    for now in map(request_of, new):
        if then := earlier.get(str(now["prompt"])):
            name = next((name for name in now | then if now.get(name) != then.get(name)), "prompt")
            return f"it has the same prompts, but its `{name}` is {then.get(name)!s:.40}, not {now.get(name)!s:.40}"
    return "it has none of the new file's prompts"


def _causes(tests: Tests, by_text: dict[int, Twins], parting: float, extra: int) -> Iterator[str]:
    if tests.paired and tests.accuses("paired"):
        yield f"The model, its precision or its prompt has changed: {size_of(tests.paired)}."
    if tests.emitted and tests.accuses("emitted"):
        parted = sum(twins.part for twins in by_text.values())
        yield (
            f"{parted} of {len(by_text)} greedy replies have changed. They part from the earlier ones at "
            f"{parted / tests.emitted.positions:.0%} of their tokens, where noise explains at most {parting:.0%}."
        )
    if tests.accuses("wording"):
        yield "The replies are worded differently, by more than sampling explains."
    if extra:
        yield f"By its own count the server's prompt has changed by {extra:+d} tokens, as with another system prompt."


def _limits(tests: Tests, context: Context, sampled: int, is_too_noisy: bool) -> Iterator[str]:
    band = band_of(tests.probability())
    if sampled and "FAIL" not in band:
        yield f"{sampled} of the replies were sampled and have no log-probabilities, so they show only a gross change."
    if is_too_noisy:
        yield "The earlier sample's repeats differ as much as two models would, so a change could hide in that."
    if band == "UNCERTAIN" and not is_too_noisy:
        needed = tests.tokens_needed()
        yield (f"About {needed} more tokens would settle it." if needed else ADVICE)
    if "PASS" in band:
        yield from of_limits(tests, context)
