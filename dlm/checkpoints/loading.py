"""Reading a checkpoint through a framework, with its errors made ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from dlm.errors import DlmError, summarise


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
