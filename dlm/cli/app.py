"""The `dlm` program, and the one place where an error becomes a line of text."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from dlm.cli.align import align
from dlm.cli.chat import chat
from dlm.cli.escaping import one_line
from dlm.cli.evaluate import evaluate
from dlm.cli.export import export
from dlm.cli.extract import extract
from dlm.cli.report import report
from dlm.cli.sample import sample
from dlm.cli.study import study
from dlm.cli.sweep import sweep
from dlm.cli.verify import verify
from dlm.errors import DlmError, summarise

QUIET_LIBRARIES = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
}

app = typer.Typer(
    help="Steer language models, audit the endpoints that serve them, and explain their choices.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (extract, sweep, evaluate, chat, export, sample, verify, align, study, report):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dlm {version('dlm-toolchain')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """The program in a process of its own."""
    # The frameworks' imports make a million lasting objects. Searching those for garbage would take over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    invoke(sys.argv[1:])


def invoke(arguments: list[str]) -> None:
    debug = os.environ.get("DLM_DEBUG") == "1"
    if not debug:
        bars = {} if sys.stderr.isatty() else {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        for name, value in (QUIET_LIBRARIES | bars).items():
            os.environ.setdefault(name, value)
    try:
        if broken := [each for each in arguments if each.encode(errors="ignore").decode() != each]:
            raise DlmError(f"the argument {broken[0]} is not UTF-8", "Rename the file, or retype the text")
        app(arguments, prog_name="dlm")
    except Exception as error:
        if debug:
            raise
        if isinstance(error, OSError):
            error = DlmError(f"reading or writing failed ({summarise(error)})", "Check the disk and the paths")
        elif not isinstance(error, DlmError):
            error = DlmError(f"{type(error).__name__}: {summarise(error)}", "Set DLM_DEBUG=1 to see where")
        print(f"error: {one_line(str(error))}", file=sys.stderr)
        sys.exit(1)
