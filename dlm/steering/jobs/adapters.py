"""Taking an exported adapter to a model."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dlm.checkpoints import peft
from dlm.checkpoints.adapters import Adapter
from dlm.checkpoints.checkpoint import find_model
from dlm.errors import DlmError
from dlm.files.source import Source
from dlm.steering.jobs.vectors import Dose, VectorFile, is_peft, require_own
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.readers.gguf_adapters import is_gguf_adapter, parse_gguf_adapter


@dataclass(frozen=True)
class AdapterFile:
    source: Source
    adapter: Adapter
    metadata: dict[str, str]

    def dose(
        self,
        kappa: float | None = None,
        layer: int | None = None,
        bench: Workbench | None = None,
        allow_other_model: bool = False,
    ) -> Dose:
        """As it stands, or scaled from the strength at which it was exported."""
        if layer is not None:
            raise DlmError(f"{self.source.name} is an adapter, whose layers cannot be chosen", "Leave out --layer")
        if bench:
            if not allow_other_model:
                require_own(self.source, self.metadata, bench.model.identity.id, bench.model.identity.fingerprint)
            find_model(bench.model.name).require_fit(self.adapter, self.source.name)
        if kappa is None:
            return Dose(self.source, {}, self._kappa, self.adapter)
        if not self._kappa:
            raise DlmError(f"{self.source.name} does not say at what κ it was made", "Leave out --kappa")
        return Dose(self.source, {}, kappa, self.adapter.times(kappa / self._kappa))

    @property
    def _kappa(self) -> float | None:
        with suppress(KeyError, ValueError):
            return float(self.metadata["kappa"])
        return None


def read_steering(path: str | Path) -> VectorFile | AdapterFile:
    """Any file or folder that `--steer` takes."""
    if is_peft(path):
        folder = Path(path) if Path(path).is_dir() else Path(path).parent
        adapter, metadata = peft.read_peft(folder)
        return AdapterFile(replace(Source.read(folder / peft.WEIGHTS), name=str(path)), adapter, metadata)
    source = Source.read(path)
    return AdapterFile(source, *parse_gguf_adapter(source)) if is_gguf_adapter(source) else VectorFile.parse(source)
