"""The peers' vectors by their own recipes: peer_vectors.py MODEL FOLDER PAIRS [INSTRUCTION]"""

import json
import sys
from pathlib import Path

import repeng
import steering_vectors
import theirs

REQUEST = "Tell me something."

name, folder = sys.argv[1], Path(sys.argv[2])
model, tokenizer = theirs.load(name, "float32", "right")
pairs = [json.loads(line) for line in Path(sys.argv[3]).read_text("utf-8").splitlines()]
texts = [
    [theirs.rendered(tokenizer, pair.get("prompt", REQUEST)) + pair[side] for side in ("chosen", "rejected")]
    for pair in pairs
]
depth = model.config.num_hidden_layers

# steering-vectors leaves the layer to the user, and repeng's README steers a band of upper-middle layers.
mean = steering_vectors.train_steering_vector(
    model, tokenizer, [*map(tuple, texts)], layers=[depth // 2], batch_size=16
)
directions = {layer: vector.numpy() for layer, vector in mean.layer_activations.items()}
repeng.ControlVector(model.config.model_type, directions).export_gguf(folder / "steering-vectors.gguf")

tokenizer.padding_side = "left"
band = range(depth - 17, depth - 4)
if instruction := " ".join(sys.argv[4:]):
    # As repeng's README has it: the same few words of a reply, under the two personas.
    asked = [theirs.rendered(tokenizer, f"{lead} {REQUEST}") for lead in (instruction, "Answer as you usually do.")]
    openings = [" ".join(pair["rejected"].split()[:words]) for pair in pairs for words in (1, 2, 4, 7)]
    texts = [[prompt + opening for prompt in asked] for opening in openings]
entries = [repeng.DatasetEntry(*both) for both in texts]
repeng.ControlVector.train(model, tokenizer, entries, hidden_layers=band).export_gguf(folder / "repeng.gguf")
