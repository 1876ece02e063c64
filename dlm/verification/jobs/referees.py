"""The trusted copy of a model, with what it can measure about its own noise."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from dlm.checkpoints.checkpoint import find_model
from dlm.datatypes import Identity
from dlm.endpoints.endpoint import Endpoint
from dlm.endpoints.records import Record
from dlm.endpoints.vocabulary import ServerVocabulary
from dlm.engine.loading import chosen_backend, load_model, tokenizer_of
from dlm.engine.model import Model, Runtime
from dlm.errors import DlmError
from dlm.verification.evidence import Evidence, gather
from dlm.verification.excerpts import excerpts, rows_of
from dlm.verification.noise import WEIGHT_BITS, Noise, Precision, measured_noise, remote_noise
from dlm.verification.reference import LocalReference, Steered
from dlm.verification.remote_reference import ALTERNATIVES, POSITIONS, RemoteReference
from dlm.verification.replay import Replay, replay
from dlm.verification.vocabulary import LocalVocabulary, Vocabulary


@dataclass
class LocalReferee:
    """Weights on this machine. It holds one model at a time, so calibrating costs no more memory."""

    name: str
    runtime: Runtime = field(default_factory=Runtime)
    steered: Steered = field(default_factory=Steered)
    _loaded: tuple[tuple[str, Runtime], Model] | None = None

    @cached_property
    def identity(self) -> Identity:
        return self.model().identity

    def model(self, name: str | None = None, **changes: str | int | None) -> Model:
        # The records say whether a prompt goes through the template.
        wanted = name or self.name, replace(self.runtime, raw=False, **{"dtype": self._dtype} | changes)  # type: ignore[arg-type]
        if self._loaded is None or self._loaded[0] != wanted:
            self._loaded = None
            gc.collect()
            self._loaded = wanted, load_model(*wanted)
        return self._loaded[1]

    def reference(self) -> LocalReference:
        return LocalReference(self.model(), self.steered)

    def noise(self, precision: Precision, replays: Sequence[Replay], evidence: Evidence) -> Noise:
        if WEIGHT_BITS[precision] and self.identity.quantised:  # Integer weights cannot be rounded again.
            return remote_noise(precision)
        dtype = "float32" if self._dtype == "bfloat16" else "bfloat16"
        held_as = "bfloat16" if dtype == "float32" and not self._fits_float32 else None
        bits, sample = WEIGHT_BITS[precision], excerpts(replays)
        rough = gather(
            sample, LocalReference(self.model(dtype=dtype, weight_dtype=held_as, weight_bits=bits), self.steered)
        )
        source = f"{self._dtype} against {dtype}" + (f" with {bits}-bit weights" if bits else "")
        noise = measured_noise(rows_of(evidence, sample), rough, source)
        # A reference in bfloat16 adds as much noise as the server.
        return replace(noise, level=noise.level * 2**0.5) if self._dtype == "bfloat16" and not bits else noise

    @cached_property
    def _fits_float32(self) -> bool:
        checkpoint = find_model(self.name, code=self.runtime.trust_remote_code)
        return bool(chosen_backend(self.runtime)[1].hardware(self.runtime.device).holds(checkpoint, "float32"))

    @property
    def _dtype(self) -> str:
        return self.runtime.dtype or ("float32" if self._fits_float32 else "bfloat16")


@dataclass
class RemoteReferee:
    endpoint: Endpoint
    tokenizer: str | None = None
    positions: int = POSITIONS
    seed: int = 0
    baseline: Sequence[Record] = ()
    """Replies that the verifier itself wrote."""
    runtime: Runtime = field(default_factory=Runtime)
    identity: None = None
    steered: Steered = field(default_factory=Steered, init=False)

    @property
    def name(self) -> str:
        return f"{self.endpoint.model} at {self.endpoint.client.address.base}"

    def reference(self) -> RemoteReference:
        return self._reference

    def model(self, name: str | None = None) -> Model:
        return LocalReferee(name or self.endpoint.model, self.runtime).model()

    def noise(self, precision: Precision, replays: Sequence[Replay], evidence: Evidence) -> Noise:
        own = [replay(record, self._reference.vocabulary) for record in self.baseline if precision == "full"]
        return remote_noise(precision, gather(excerpts(own), self._reference) if own else None)

    @cached_property
    def _reference(self) -> RemoteReference:
        self.endpoint.dialect.alternatives = ALTERNATIVES
        return RemoteReference(self.endpoint, self._vocabulary(), self.positions, self.seed)

    def _vocabulary(self) -> Vocabulary | None:
        if self.tokenizer:
            return LocalVocabulary(tokenizer_of(self.tokenizer, self.runtime))
        if offered := ServerVocabulary.offered_by(self.endpoint.client, self.endpoint.model):
            return offered
        if self.endpoint.model.count("/") == 1 or Path(self.endpoint.model).is_dir():
            with suppress(DlmError):
                return LocalVocabulary(tokenizer_of(self.endpoint.model, self.runtime))
        return None
