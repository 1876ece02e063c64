"""The small models that score text: sentence encoders and classifiers. They run on PyTorch everywhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dlm.models.checkpoint import Checkpoint
from dlm.models.loading import loading
from dlm.values import Floats


def is_classifier(checkpoint: Checkpoint) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in checkpoint.config.get("architectures") or [])


def load_sentence_transformer(checkpoint: Checkpoint, device: str | None = None) -> Any:
    from sentence_transformers import SentenceTransformer

    with loading(checkpoint.id):
        return SentenceTransformer(str(checkpoint.folder), device=device, model_kwargs={"use_safetensors": True})


class SentenceEncoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._model = load_sentence_transformer(checkpoint)

    def __call__(self, texts: Sequence[str]) -> Floats:
        return np.asarray(self._model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False))


class Classifier:
    def __init__(self, checkpoint: Checkpoint) -> None:
        from transformers import pipeline

        with loading(checkpoint.id):
            self._pipeline = pipeline(
                "text-classification", str(checkpoint.folder), model_kwargs={"use_safetensors": True}
            )
        self.labels: list[str] = [label for _, label in sorted(self._pipeline.model.config.id2label.items())]

    def __call__(self, texts: Sequence[str]) -> Floats:
        """`[texts, labels]` probabilities."""
        results = self._pipeline(list(texts), top_k=None, truncation=True, batch_size=32)
        scores = [{entry["label"]: entry["score"] for entry in result} for result in results]
        return np.array([[score[label] for label in self.labels] for score in scores])
