"""NumPy archives of states that were computed elsewhere."""

import io
import zipfile
import zlib

import numpy as np

from dlm.datatypes import Floats
from dlm.errors import DlmError, summarise
from dlm.files.source import Source, located
from dlm.steering.pairs import refuse_safety

SIDES = ("chosen", "rejected")
REMEDY = "Write it with numpy.savez(file, chosen=..., rejected=...), from arrays of numbers"


def parse_states(source: Source) -> tuple[Floats, Floats]:
    try:
        source.require_archive_fits()
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(source.data), allow_pickle=False))
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DlmError(f"{source.name} is not a usable .npz archive ({summarise(error)})", REMEDY) from error
    with located(source.name):
        texts = {name: array for name, array in arrays.items() if np.asarray(array).dtype.kind in "USb"}
        refuse_safety({name: np.asarray(array).astype(str).tolist() for name, array in texts.items()})
    for side in SIDES:
        if np.asarray(arrays.get(side)).dtype.kind not in "fiu":
            raise DlmError(f"{source.name} has no array of real numbers named `{side}`", REMEDY)
    return arrays["chosen"], arrays["rejected"]
