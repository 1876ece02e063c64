"""The small models that score text: sentence encoders and classifiers. They run on PyTorch everywhere."""

from collections.abc import Sequence

import numpy as np

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.checkpoints.loading import loading
from dlm.datatypes import Floats
from dlm.engine.model import Runtime
from dlm.engine.placement import Placement
from dlm.errors import DlmError


def is_classifier(checkpoint: Checkpoint) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in checkpoint.config.get("architectures") or [])


def _placed(checkpoint: Checkpoint, device: str | None, dtype: str | None) -> Placement:
    from dlm.engine.torch.loading import placed_finely

    # A judge is too small to spread over several GPUs.
    return placed_finely(checkpoint, Runtime(device=None if device == "auto" else device, dtype=dtype))


class SentenceEncoder:
    def __init__(self, checkpoint: Checkpoint, device: str | None, dtype: str | None) -> None:
        from sentence_transformers import SentenceTransformer

        # `use_safetensors` covers the transformer alone, and the layers after it would be unpickled.
        for pickled in checkpoint.folder.glob("*/pytorch_model.bin"):
            if not pickled.with_name("model.safetensors").exists():
                raise DlmError(f"{pickled} is a pickle", "Save the encoder again, with safetensors weights")
        placement = _placed(checkpoint, device, dtype)
        options = {"use_safetensors": True, "dtype": placement.dtype}
        with loading(checkpoint.id):
            self.module = SentenceTransformer(
                str(checkpoint.folder), device=placement.hardware.device, model_kwargs=options
            )

    def __call__(self, texts: Sequence[str]) -> Floats:
        return np.asarray(self.module.encode(list(texts), normalize_embeddings=True, show_progress_bar=False))


class Classifier:
    def __init__(self, checkpoint: Checkpoint, device: str | None, dtype: str | None) -> None:
        from transformers import pipeline

        placement = _placed(checkpoint, device, dtype)
        with loading(checkpoint.id):
            self._pipeline = pipeline(
                "text-classification",
                str(checkpoint.folder),
                device=placement.hardware.device,
                dtype=placement.dtype,
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True},
            )
        self.module = self._pipeline.model
        self.labels: list[str] = [label for _, label in sorted(self.module.config.id2label.items())]

    def __call__(self, texts: Sequence[str]) -> Floats:
        """`[texts, labels]` probabilities."""
        results = self._pipeline(list(texts), top_k=None, truncation=True, batch_size=32)
        scores = [{entry["label"]: entry["score"] for entry in result} for result in results]
        return np.array([[score[label] for label in self.labels] for score in scores])
