"""Reading a checkpoint through a framework, with its errors made ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.checkpoints.tokenizer import Tokenizer
from dlm.errors import DlmError, summarise


def load_config(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    from transformers import AutoConfig

    return AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trust_remote_code)


def load_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool) -> Tokenizer:
    from transformers import AutoTokenizer

    inner = AutoTokenizer.from_pretrained(checkpoint.tokenizer_folder, trust_remote_code=trust_remote_code)
    # A multimodal checkpoint may keep its template in its processor's file.
    inner.chat_template = inner.chat_template or checkpoint.settings("chat_template.json").get("chat_template")
    stop_ids = {inner.eos_token_id}
    for settings in (
        checkpoint.config,
        checkpoint.config.get("text_config"),
        checkpoint.settings("generation_config.json"),
    ):
        declared = (settings or {}).get("eos_token_id")
        stop_ids.update(declared if isinstance(declared, list) else [declared])
    return Tokenizer(inner, frozenset(stop_ids - {None}), chat=bool(inner.chat_template))


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn whatever a framework raises for a checkpoint into one error."""
    from transformers.utils import logging

    # Downloads keep their bars; reading weights from disk is too quick to need one.
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    except DlmError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise DlmError(
                f"{name} needs to run code of its own", "Read that code, then pass --trust-remote-code"
            ) from error
        raise DlmError(
            f"{name} could not be loaded ({summarise(error)})",
            "Check that it is a complete checkpoint of a supported kind, and that it fits in memory",
        ) from error
    finally:
        logging.set_tqdm_hook(hook)
