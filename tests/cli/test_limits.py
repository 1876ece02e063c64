"""Input past a stated limit is refused, in a process with little memory and little time."""

import io
import json
import resource
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from mock_server import Answer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")

MEMORY, CPU_SECONDS = 1536 * 2**20, 20
NO_MODEL = ["-m", "./none"]
READERS = {
    "pairs": ["extract", "FILE", *NO_MODEL],
    "states": ["extract", "--states", "FILE"],
    "prompts": ["sample", "--prompts", "FILE", *NO_MODEL],
    "log": ["verify", "FILE", *NO_MODEL],
    "contrasts": ["align", "--pairs", "FILE"],
    "bitext": ["align", "--bitext", "FILE"],
    "vector": ["export", "FILE", "-o", "v.gguf"],
    "manifest": ["study", "FILE", "-o", "out"],
}


@pytest.fixture
def capped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    def refusal(arguments, file=None):
        command = [sys.executable, "-m", "dlm", *(file if each == "FILE" else each for each in arguments)]
        run = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, timeout=120)
        assert (run.returncode, run.stderr.count("\n"), "DLM_DEBUG" in run.stderr) == (1, 1, False), run.stderr[-999:]
        return run.stderr

    return refusal


@pytest.mark.parametrize("reader", READERS)
def test_a_huge_file(capped, reader):
    with Path("huge").open("wb") as file:
        file.truncate(2**36)
    assert "larger than 512 MiB" in capped(READERS[reader], "huge")


def test_a_stream_that_never_ends(capped):
    assert "larger than 512 MiB" in capped(READERS["pairs"], "/dev/zero")


@pytest.mark.parametrize(
    ("reader", "depth"),
    [("pairs", 101), ("log", 101), *((name, 10**5) for name in ("pairs", "prompts", "log", "contrasts", "vector"))],
)
def test_deep_json(capped, reader, depth):
    Path("deep.json").write_text('{"tags": ' + "[" * depth + "]" * depth + "}")
    assert "nested more than 100 levels" in capped(READERS[reader], "deep.json")


@pytest.mark.parametrize("text", ["a = " + "[" * 10**5, "a." * 10**5 + "a = 1", "a = {" + "a." * 10**5 + "a = 1}"])
def test_a_deep_manifest(capped, text):
    Path("deep.toml").write_text(text)
    assert "nested more than 100 levels" in capped(READERS["manifest"], "deep.toml")


def test_small_files_that_unpack_to_huge_ones(capped):
    archive = zipfile.ZipFile("states.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("chosen.npy", "w") as member:
        for _ in range(520):
            member.write(bytes(2**20))
    assert "unpacks to over 512 MiB" in capped(READERS["states"], "states.npz")
    texts = pyarrow.DictionaryArray.from_arrays([0] * 4000, ["word " * 2**20])
    table = pyarrow.table({"chosen": texts, "rejected": texts})
    pyarrow.parquet.write_table(table, "pairs.parquet", store_schema=False, dictionary_pagesize_limit=2**24)
    assert "unpacks to over 512 MiB" in capped(READERS["pairs"], "pairs.parquet")


def test_a_long_text_to_align(capped):
    Path("long").write_text("word " * 5000 + "||| short")
    assert "line 1: a text has more than 4000 words" in capped(READERS["bitext"], "long")
    Path("long").write_text("x" * 10**7 + "||| short")
    assert "line 1: a text has more than 200,000 characters" in capped(READERS["bitext"], "long")


def test_a_text_far_past_the_context_is_refused_before_it_is_tokenized(refused, checkpoint, jsonl, monkeypatch):
    Path("long.txt").write_text("short\n" + "word " * 10**6)
    assert "line 2: a text has more than 2,000,000" in refused("sample", "-m", checkpoint(), "--prompts", "long.txt")
    monkeypatch.setattr("dlm.steering.pooling.SequenceMatcher", None)
    pairs = jsonl([{"prompt": "Go.", "chosen": "ab" * 10**4, "rejected": "ba" * 10**4}])
    assert "line 1: the pair needs" in refused("extract", pairs, "-m", checkpoint())


def forever(chunk):
    while True:
        yield chunk


def gzipped(chunks):
    packer = zlib.compressobj(wbits=31)
    return (packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in chunks)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(lambda: forever(b" " * 2**16)), "passed 64 MiB"),
        (Answer(lambda: gzipped(forever(bytes(2**24))), headers={"Content-Encoding": "gzip"}), "passed 64 MiB"),
        (Answer(lambda: [b""], headers={"Content-Encoding": "gzip, gzip"}), "is compressed"),
        (Answer(lambda: [b"[" * 10**6]), "nested more than 100"),
        (Answer({"choices": [{"text": "Hi"}], "x": json.loads("[" * 300 + "]" * 300)}), "nested more than 100"),
    ],
)
def test_a_server_s_endless_or_deep_reply(capped, serve, answer, cause):
    assert cause in capped(["sample", "-m", "name", "--prompt", "Hi", "--endpoint", serve(lambda *_: answer).url])


def test_an_archive_whose_header_claims_more_than_it_holds(capped):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (2**20, 2**20)}
    )
    with zipfile.ZipFile("states.npz", "w") as archive:
        archive.writestr("chosen.npy", header.getvalue())
    assert "not a usable .npz" in capped(READERS["states"], "states.npz")
