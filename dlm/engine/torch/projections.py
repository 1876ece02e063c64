"""Finding out what each projection of a block does to the residual stream, by nudging its output."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from dlm.checkpoints.adapters import place_of
from dlm.engine.adapted import hooked
from dlm.engine.blocks import Block
from dlm.engine.model import Model
from dlm.engine.torch.blocks import hook
from dlm.engine.torch.prepacking import Part, PrepackedLinear

# Beside a nudge this large, whatever the rest of the block makes of it is lost in rounding.
OVERWHELMING = 1000
EXACT_WITHIN = 0.02


@dataclass(frozen=True)
class Projection:
    name: str
    module: Any
    reads_the_stream: bool
    gain: float = 0
    """What its output is multiplied by on its way into the stream. 0 if it does not go there."""
    ends_the_block: bool = False
    norm: Any = None
    """What normalises its output before that, as in Gemma and OLMo-2."""

    def written(self, outputs: Any) -> Any:
        return self.gain * (self.norm(outputs) if self.norm else outputs).float()


def find_projections(model: Model) -> list[list[Projection]]:
    """For each block."""
    backend: Any = model.backend
    candidates: list[dict[str, Any]] = [{} for _ in backend.blocks]
    for name, module in backend.module.named_modules():
        is_linear = isinstance(module, torch.nn.Linear | Conv1D | PrepackedLinear | Part)
        # No server adapts a router, or one expert of many.
        if is_linear and (place := place_of(name)) and not {"whole", "experts", "router", "gate"} & {*name.split(".")}:
            candidates[place[0]][name] = module
    found: list[list[Projection]] = []

    def probe(layer: int, block: Block) -> Any:
        found.append(list(_probed(block, candidates[layer], _norms(backend.blocks[layer]))))
        return block()

    tokens = backend.ops.array(torch.tensor([model.tokenizer.encode_text("It was late.")]).numpy())
    with hooked([(block, partial(probe, layer)) for layer, block in enumerate(backend.blocks)], hook):
        backend.plain_logits(tokens, {})
    return found


def _norms(block: Any) -> list[Any]:
    return [module for module in block.modules() if type(module).__name__.endswith("RMSNorm")]


def _probed(block: Block, modules: dict[str, Any], norms: list[Any]) -> Iterator[Projection]:
    calls: dict[Any, tuple[Any, Any]] = {}

    def note(module: Any, call: Block) -> Any:
        calls[module] = call.args[-1], call()
        return calls[module][1]

    with hooked([(module, partial(note, module)) for module in (*modules.values(), *norms)], hook):
        plain = _hidden(block())
    for name, module in modules.items():
        if module not in calls:
            continue
        inputs, outputs = calls[module]
        reads = inputs.shape[-1] == len(plain)
        norm = next((each for each in norms if each in calls and calls[each][0] is outputs), None)
        if outputs.shape[-1] == len(plain) and (gain := _gain(block, norm or module, plain, OVERWHELMING)):
            yield Projection(name, module, reads, gain, bool(_gain(block, norm or module, plain, 1)), norm)
        else:
            yield Projection(name, module, reads)


def _gain(block: Block, module: Any, plain: Any, size: float) -> float:
    nudge = torch.randn(len(plain), generator=torch.Generator().manual_seed(0)).to(plain.device) * plain.std() * size
    with hooked([(module, lambda call: (output := call()) + nudge.to(output.dtype))], hook):
        moved = _hidden(block()) - plain
    gain = float(moved @ nudge / (nudge @ nudge))
    return gain if (moved - gain * nudge).norm() < EXACT_WITHIN * moved.norm() else 0


def _hidden(output: Any) -> Any:
    """Of the last token."""
    return (output[0] if isinstance(output, tuple) else output)[0, -1].float()
