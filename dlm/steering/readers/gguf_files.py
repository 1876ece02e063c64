"""The GGUF container, to bytes and back."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dlm.datatypes import Floats
from dlm.files.source import Source

MAX_TENSORS_AND_KEYS = 4096


def gguf_file(architecture: str, keys: Mapping[str, str | int | float], tensors: Mapping[str, Floats]) -> bytes:
    import gguf

    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "file.gguf"), architecture)
        kinds = {str: gguf.GGUFValueType.STRING, int: gguf.GGUFValueType.UINT32, float: gguf.GGUFValueType.FLOAT32}
        for name, value in keys.items():
            writer.add_key_value(name, value, kinds[type(value)])
        for name, tensor in tensors.items():
            writer.add_tensor(name, np.ascontiguousarray(tensor))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()


def read_gguf(source: Source) -> tuple[dict[str, Floats], dict[str, str]]:
    """The tensors, and the keys that hold text, without the first part of their names."""
    import gguf

    if np.frombuffer(source.data, "<u8", count=2, offset=8).max() > MAX_TENSORS_AND_KEYS:
        raise ValueError("it has too many entries")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (path := Path(folder, "file.gguf")).write_bytes(source.data)
        reader = gguf.GGUFReader(path)
        texts = [field for field in reader.fields.values() if field.types == [gguf.GGUFValueType.STRING]]
        # repeng and cvector-generator prefix their keys with `controlvector`, and dialz with `steeringvector`.
        metadata = {field.name.partition(".")[2]: str(field.contents()) for field in texts}
        return {tensor.name: np.array(tensor.data) for tensor in reader.tensors}, metadata
