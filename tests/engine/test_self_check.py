"""The check at load notices each kind of wrong cache."""

import pytest
import tiny

import dlm
from dlm.engine.attention import PackedAttention
from dlm.engine.self_check import self_checked
from dlm.engine.torch.blocks import find_blocks
from dlm.engine.torch.cache import TorchCache


def test_a_block_that_never_runs_is_refused_by_name(checkpoint):
    model = dlm.load_model(checkpoint(), dlm.Runtime(backend="torch"))
    find_blocks(model.backend.module)[2].forward = lambda hidden, *args, **kwargs: hidden
    with pytest.raises(dlm.DlmError, match="llama architecture"):
        self_checked(model)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_attention_that_ignores_a_long_window_falls_back_to_the_plain_path(checkpoint, monkeypatch, backend):
    attend = PackedAttention.attend
    monkeypatch.setattr(PackedAttention, "attend", lambda *given: attend(*given[:-1], None))
    model = dlm.load_model(checkpoint("gemma3_text", sliding_window=150), dlm.Runtime(backend))
    assert not model.packs
    assert dlm.load_model(checkpoint(), dlm.Runtime(backend)).packs


def test_a_cache_that_loses_track_of_a_finished_row_is_refused(checkpoint, monkeypatch):
    reorder = TorchCache.reorder

    def from_the_first_row(cache, layers, parents):
        grows = len(set(parents)) < len(parents)
        reorder(cache, layers, parents if grows else 0 * parents)

    monkeypatch.setattr(TorchCache, "reorder", from_the_first_row)
    with pytest.raises(dlm.DlmError, match=r"lfm2 architecture.*differ from a plain one"):
        dlm.load_model(checkpoint("lfm2"), dlm.Runtime("torch"))


def test_rope_that_depends_on_the_longest_row_is_not_packed(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "original_max_position_embeddings": 64}
    rope = {"rope_type": "longrope", "rope_theta": 500.0, "factor": 8.0, **factors}
    folder = str(tiny.save(tmp_path, "llama", rope_parameters=rope))
    assert not dlm.load_model(folder, dlm.Runtime("torch")).packs
