"""Which tokens a penalty or a bias could have moved, at each step of a reply."""

import math
from collections.abc import Sequence

from dlm.verification.replay import Replay


class History:
    def __init__(self, replay: Replay) -> None:
        self._replay, self._biased = replay, replay.record.biased_tokens
        prompt = replay.prompt_ids or []
        self._last_seen = {token: at for at, token in enumerate(prompt)}
        self._start, self._step, self._text = len(prompt), 0, replay.prompt_text or str(replay.record.prompt)

    def advance_to(self, step: int) -> int:
        """The length of the context there."""
        for each in self._replay.steps[self._step : step]:
            self._last_seen[each.id or 0] = self._start + self._step
            self._text += each.text
            self._step += 1
        return self._start + self._step

    def ages(self, ids: Sequence[int | None], texts: Sequence[str | None]) -> list[float]:
        return [*map(self._age, ids, texts)]

    def _age(self, token: int | None, text: str | None) -> float:
        if token is None:
            return math.inf if text and text not in self._text and not self._biased else 0
        return 0 if token in self._biased else self._start + self._step - self._last_seen.get(token, -math.inf)
