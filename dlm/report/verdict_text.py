"""A verdict in words, for the terminal and the page alike."""

from dlm.verification.artifacts import VerdictArtifact

STEERING_FAULTS = {
    "absent": "runs {model} without the steering",
    "reversed": "applies the steering in reverse",
    "mis-scaled": "applies the steering at {fraction:.0%} of its strength",
    "another layer": "applies the steering at the wrong layer",
}


def headline_of(verdict: VerdictArtifact) -> str:
    """What was tested, what was found in how many of the replies, and what to do."""
    tested = verdict.replies.tested if verdict.replies else len({each.record for each in verdict.positions})
    read = verdict.replies.read if verdict.replies else tested
    replies = "the one reply tested" if tested == 1 else f"the {tested:,} replies tested"
    replies += f" (of {read:,} read)" * (read > tested)
    source = f"the model that answered {verdict.reference}" if verdict.history else verdict.reference
    if "PASS" in verdict.verdict:
        steered = ", with the steering applied" * bool(verdict.steering)
        match = "matches" if tested == 1 else "match"
        sure = "No action is needed." if verdict.verdict == "PASS" else "To be sure, record and verify more."
        return f"{replies} {match} {source}{steered}. {sure}"
    if verdict.verdict == "UNCERTAIN":
        more = f"Record about {verdict.tokens_needed:,} more tokens." if verdict.tokens_needed else "See why below."
        return f"{replies} cannot show whether this is {source}. {more}"
    if verdict.steering and (fault := STEERING_FAULTS.get(verdict.steering.state)):
        found = fault.format(model=source, fraction=verdict.steering.applied_fraction)
        return f"in {replies}, the server {found}. Check how it loads the exported file."
    if len(verdict.history) > 1:
        source = f"the model that answered {[each for each in verdict.history if 'FAIL' in each.verdict][-1].name}"
    accused, share = len(verdict.replies.accused) if verdict.replies else 0, verdict.substituted_share
    only_some = accused and share and share.interval[1] < 1
    verb = "does" if (accused if only_some else tested) == 1 else "do"
    action = (
        "Ask whoever runs the server what it changed." if verdict.verdict == "FAIL" else "Record more to confirm it."
    )
    return f"{f'{accused:,} of ' if only_some else ''}{replies} {verb} not match {source}. {action}"


def figures_of(verdict: VerdictArtifact) -> list[tuple[str, str]]:
    rows = [
        ("Score", f"{verdict.same_model_probability:.3f} on a scale from 0, another model, to 1, the same model"),
        ("Evidence", f"{verdict.n_tokens:,} tokens, {verdict.n_compared:,} with log-probabilities to compare"),
    ]
    if verdict.gap is not None:
        noise = f"honest noise is {verdict.noise:.3f} ({verdict.noise_source})"
        rows.append(("Gap", f"log-probabilities differ by {verdict.gap:.3f} nats; {noise}"))
    if verdict.p_value is not None:
        correlation = "" if verdict.correlation is None else f", correlation {verdict.correlation:.4f}"
        rows.append(("LOGIC", f"KS {verdict.ks_statistic:.3f}, p {verdict.p_value:.3g}{correlation}"))
        if ("FAIL" in verdict.verdict) == (verdict.p_value > 0.05):
            rows.append(("", "These compare all the numbers as one heap, so they often mislead. They do not decide."))
    return rows
