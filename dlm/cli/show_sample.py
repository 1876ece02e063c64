"""A sample in the terminal."""

from dlm.cli.terminal import plain, show, table
from dlm.verification.artifacts import SampleArtifact

REPLIES_SHOWN = 40


def show_sample(sample: SampleArtifact) -> None:
    tokens = [token for record in sample.records for token in record.tokens]
    if len(sample.records) == 1:
        show(*sample.records[0].text.split("\n"), "")
    else:
        rows = table(["#", "tokens"], "reply")
        for number, record in enumerate(sample.records[:REPLIES_SHOWN], 1):
            count = len(record.tokens) or record.completion_tokens or "-"
            rows.add_row(str(number), str(count), plain(" ".join(record.text.split())))
        show(rows, "")
    scored, with_ids = (sum(getattr(token, name) is not None for token in tokens) for name in ("logprob", "id"))
    show(f"Replies: {len(sample.records)}. Tokens with log-probabilities: {scored}; with ids: {with_ids}.")
