"""A sample in the terminal."""

from rich.padding import Padding
from rich.text import Text

from dlm.cli.terminal import plain, show
from dlm.verification.artifacts import SampleArtifact

REPLIES_SHOWN, PROMPT_CHARACTERS = 40, 300


def show_sample(sample: SampleArtifact) -> None:
    for record in sample.records[:REPLIES_SHOWN]:
        prompt = " ".join(record.question.split())
        cut = prompt if len(prompt) <= PROMPT_CHARACTERS else f"… {prompt[-PROMPT_CHARACTERS:]}"
        reply = Text("\n").join(
            map(plain, "\n".join([record.text, *record.tool_calls]).strip("\n").expandtabs(4).split("\n"))
        )
        show(plain(f"> {cut}", "bold"), Padding(reply, (0, 0, 0, 2), expand=False), "")
    tokens = [token for record in sample.records for token in record.tokens]
    scored, with_ids = (sum(getattr(token, name) is not None for token in tokens) for name in ("logprob", "id"))
    hidden = f", of which the first {REPLIES_SHOWN} are shown" * (len(sample.records) > REPLIES_SHOWN)
    show(f"Replies: {len(sample.records)}{hidden}. Tokens with log-probabilities: {scored}; with ids: {with_ids}.")
