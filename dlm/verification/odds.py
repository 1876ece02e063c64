"""From the tests' odds to one probability and its verdict."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logsumexp

from dlm.verification.deployment import RIGHT_WITHIN, WRONG_BEYOND, log_odds_beyond
from dlm.verification.emitted import Emitted
from dlm.verification.paired import Paired
from dlm.verification.schema import Band, Deployment, Share
from dlm.verification.share import substituted_share

BANDS: tuple[tuple[float, Band], ...] = ((0.9, "PASS"), (0.7, "LIKELY PASS"), (0.3, "UNCERTAIN"), (0.1, "LIKELY FAIL"))
# An accusation starts at odds of 1 to 50, so that it takes about 100 to 1 to fail a server.
BENEFIT_OF_THE_DOUBT = math.log(50)
# The text's ratio is exact, so it needs less: it starts at 1 to 25, and counts twice from there.
TEXT_BENEFIT, TEXT_WEIGHT = math.log(25), 2
MIN_POSITIONS_TO_PASS = 16
# Sampled text alone cannot exclude a smaller model that writes cool, which holds it to LIKELY PASS.
TEXT_ONLY_DOUBT = math.log(0.15)
CLEAR = 5.0
TRIVIAL_SHARE, STANDS_OUT = 0.025, 3
TYPICAL_TEXT_ONLY_TOKENS = 512


def band_of(probability: float) -> Band:
    return next((band for floor, band in BANDS if probability > floor), "FAIL")


@dataclass(frozen=True)
class Tests:
    tokens: int
    paired: Paired | None
    emitted: Emitted | None
    suspect: float | None = None
    wording: float | None = None
    """Between two samples, the log odds that their sampled replies are worded differently."""
    steered: bool = False
    deployment: Deployment | None = None
    untested: int = 0
    """Tokens in replies that neither test could use."""
    unexplained_share: float = 0
    """Of the replies, those that do not match for a reason that may be dlm's own."""
    unbuilt_share: float = 0
    """Those that could not be scored at all."""

    @property
    def leaves_too_much_out(self) -> bool:
        return self.untested > self.tokens / 2 or self.unexplained_share > TRIVIAL_SHARE or self.unbuilt_share > 0.5

    @cached_property
    def replies(self) -> dict[int, float]:
        """For each, the log ratio of foreign against honest. Its text may overrule honest log-probabilities."""
        text = self.emitted.replies if self.emitted else {}
        odds = {at: reply.log_odds() for at, reply in self.paired.replies.items()} if self.paired else {}
        odds = {at: value for at, value in odds.items() if value > -math.inf}
        return odds | text if self.accuses("emitted") and not self.accuses("paired") else text | odds

    @cached_property
    def share(self) -> Share | None:
        return substituted_share(self.replies.values()) if self.replies else None

    def accused(self) -> list[int]:
        """The replies that stand out, once a test has accused the server."""
        is_accused = self.accuses("emitted") or self.accuses("paired")
        return sorted(at for at, value in self.replies.items() if is_accused and value > STANDS_OUT)

    @property
    def is_cleared_by_greedy_text(self) -> bool:
        return self.emitted is not None and self.emitted.greedy_log_ratio < -CLEAR

    @property
    def cooler(self) -> bool:
        return self.emitted is not None and self.emitted.cooler_log_ratio > CLEAR

    def accusations(self, times: float = 1) -> dict[str, float]:
        """Each test's log odds against the server, were there `times` as much evidence of the same kind."""
        odds = {
            "paired": self.paired.log_odds(times) if self.paired else None,
            "suspect": None if self.suspect is None else self.suspect * times,
            "wording": self.wording,
            "deployment": log_odds_beyond(self.deployment, RIGHT_WITHIN, times) if self.deployment else None,
        }
        text = {}
        if self.emitted:
            ratio = max(self.emitted.log_ratio * times, self.emitted.log_ratio_of_some)
            text["emitted"] = TEXT_WEIGHT * (ratio - TEXT_BENEFIT)
        return {name: value - BENEFIT_OF_THE_DOUBT for name, value in odds.items() if value is not None} | text

    def accuses(self, test: str) -> bool:
        return self.accusations().get(test, -math.inf) > 0

    def probability(self, times: float = 1) -> float:
        against = np.clip([self._doubt(times), *self.accusations(times).values()], -30, 30)
        return float(expit(-logsumexp(against)))

    def tokens_needed(self) -> int | None:
        """How many more would settle an uncertain verdict if they looked like these; None if no number would."""
        if not self.tokens:
            return TYPICAL_TEXT_ONLY_TOKENS
        for times in 1.2 ** np.arange(1, 45):
            if band_of(self.probability(times)) != "UNCERTAIN":
                return math.ceil(self.tokens * float(times - 1))
        # A short text may lean the wrong way by chance, so go by the test's power and not by its result.
        if self.emitted and not (self.paired or self.cooler or self.steered) and self.emitted.expected_log_ratio:
            return max(math.ceil(self.tokens * (CLEAR / self.emitted.expected_log_ratio - 1)), self.tokens)
        return None

    def _doubt(self, times: float) -> float:
        """The log odds of what has not been ruled out. Even odds, 0, where nothing has."""
        doubt = 0.0
        if self.paired and self.paired.positions * times >= MIN_POSITIONS_TO_PASS:
            doubt = self.paired.log_odds(times)
        elif self.emitted and self.emitted.positions * times >= MIN_POSITIONS_TO_PASS:
            is_greedy = self.emitted.greedy_log_ratio * times < -CLEAR
            cleared = is_greedy or (self.suspect is not None and self.suspect * times < -CLEAR)
            if is_greedy or not self.cooler:
                doubt = max(self.emitted.log_ratio * times, -math.inf if cleared else TEXT_ONLY_DOUBT)
        if self.steered:
            doubt = max(doubt, log_odds_beyond(self.deployment, WRONG_BEYOND, times) if self.deployment else 0)
        return 0.0 if self.leaves_too_much_out else min(doubt, 0)
