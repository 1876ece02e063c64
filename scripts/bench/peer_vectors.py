"""The peers' vectors for the bundled `tone` pairs, by their own defaults: peer_vectors.py MODEL FOLDER"""

import json
import sys
from pathlib import Path

import repeng
import steering_vectors
import theirs
import workload

name, folder = sys.argv[1], Path(sys.argv[2])
model, tokenizer = theirs.load(name, "float32", "right")
pairs = [json.loads(line) for line in (workload.ROOT / "corpora/en/tone.jsonl").read_text("utf-8").splitlines()]
texts = [[theirs.rendered(tokenizer, pair["prompt"]) + pair[side] for side in ("chosen", "rejected")] for pair in pairs]
depth = model.config.num_hidden_layers

# steering-vectors leaves the layer to the user, and repeng's README steers a band of upper-middle layers.
mean = steering_vectors.train_steering_vector(
    model, tokenizer, [*map(tuple, texts)], layers=[depth // 2], batch_size=16
)
directions = {layer: vector.numpy() for layer, vector in mean.layer_activations.items()}
repeng.ControlVector(model.config.model_type, directions).export_gguf(folder / "steering-vectors.gguf")

tokenizer.padding_side = "left"
band = range(depth - 17, depth - 4)
entries = [repeng.DatasetEntry(*both) for both in texts]
repeng.ControlVector.train(model, tokenizer, entries, hidden_layers=band).export_gguf(folder / "repeng.gguf")
