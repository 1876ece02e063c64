"""A verdict in the terminal."""

from rich.text import Text

from dlm.cli.terminal import number, show
from dlm.verification.artifacts import VerdictArtifact

COLOURS = {"PASS": "green", "LIKELY PASS": "green", "UNCERTAIN": "yellow", "LIKELY FAIL": "red", "FAIL": "red"}


def show_verdict(verdict: VerdictArtifact) -> None:
    headline = f"  same-model probability {verdict.same_model_probability:.3f}"
    show(
        Text.assemble((verdict.verdict, f"bold {COLOURS[verdict.verdict]}"), headline),
        *(f"- {finding}" for finding in verdict.findings),
        "",
        f"Reference  {verdict.reference}",
        *([f"Replies    {replies.tested} tested of {replies.read} read"] if (replies := verdict.replies) else []),
        f"Evidence   {verdict.n_tokens} tokens, {verdict.n_compared} with log-probabilities to compare",
        f"Gap        {number(verdict.gap, '.3f')} nats; honest noise {verdict.noise:.3f} ({verdict.noise_source})",
        f"LOGIC      KS {number(verdict.ks_statistic, '.3f')}, p {number(verdict.p_value, '.3g')}, "
        f"correlation {number(verdict.correlation, '.4f')}, mean difference {number(verdict.mean_difference, '.3f')}",
    )
