"""The contents of a study's summary. Each name here is a released key."""

from pydantic import PositiveFloat

from dlm.datatypes import Value
from dlm.steering.artifacts import SweepArtifact
from dlm.steering.schema import Estimate, Interval


class Fit(Value):
    """log boundary = slope · log s + intercept, in natural logarithms. The paper's claim is a slope of 1."""

    slope: float
    slope_interval: Interval
    intercept: float
    r_squared: float | None
    models: int


class Curve(Value):
    """A sweep's headline figures, under the keys of the curves that Cappello (2026) released."""

    tag: str
    model_type: str | None = None
    layer: int | None = None
    scale_clean: PositiveFloat
    kappa_tau2: PositiveFloat | None
    kappa_tau2_interval: Interval | None = None
    last_kappa: float | None = None
    rho_sem: Estimate | None = None

    @classmethod
    def of(cls, sweep: SweepArtifact, rho_sem: Estimate | None = None) -> "Curve":
        return cls.model_validate(dict(sweep) | {"last_kappa": sweep.curve[-1].kappa, "rho_sem": rho_sem})


class ModelSummary(Value):
    """Of the `tone` curve at the default depth, and of the controls beside it."""

    id: str
    revision: str | None
    layer: int
    scale_clean: float
    scale_with_sinks: float
    boundary: Estimate
    kappa: Estimate
    kappa_with_sinks: float | None
    random_kappa: Estimate | None
    rho_sem: Estimate | None
    shuffled_over_random: Estimate | None
    prediction_error: float | None
    """The boundary over the geometric middle of the range that `--predict` gives."""
    within_prediction: bool
