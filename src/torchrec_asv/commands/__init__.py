"""The `torchrec-asv` command. Each module here that has a `register` adds a subcommand."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Annotated

from torchrec_asv.core.interrupts import on_interrupt

if TYPE_CHECKING:
    from typer import Typer

# `diff` keeps 1 for a regression, so 2 means "could not be done" for every command.
FAILED = 2
# `--help` lists these modules' commands first and last, and the others between them.
FIRST = ("run", "diff", "explain", "profile", "debug", "sweep", "coverage", "measure", "list")
LAST = ("doctor", "init", "stack", "nightly", "serve", "asv")


def build_app(arguments: Sequence[str] = ()) -> "Typer":
    """Builds the application. If the arguments name a listed command, only it is loaded."""
    from typer import Option, Typer

    def before_any_command(
        version: Annotated[
            bool, Option("--version", callback=_print_version, help="Print the version.")
        ] = False,
    ) -> None:
        pass

    app = Typer(
        help="Continuous benchmarking for TorchRec and FBGEMM, on airspeed velocity (asv).",
        callback=before_any_command,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    others = sorted({module.name for module in iter_modules(__path__)} - {*FIRST, *LAST})
    names = [*FIRST, *others, *LAST]
    for name in [name for name in arguments[:1] if name in (*FIRST, *LAST)] or names:
        if register := getattr(import_module(f"{__name__}.{name}"), "register", None):
            register(app)
    return app


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"torchrec-asv {import_module('importlib.metadata').version('torchrec-asv')}")
        sys.exit()


def _flush_or_drop_output() -> None:
    """Python would try a failed write again as it exits, and print that error too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    # Loading leaves nothing to clean up, so Ctrl-C may end it without a traceback.
    with on_interrupt(signal.SIG_DFL):
        gc.disable()  # Imports make little garbage, and much to search through.
        from torchrec_asv.core.atomic_files import describe_os_error
        from torchrec_asv.core.collecting import collect_seldom
        from torchrec_asv.core.console import stderr
        from torchrec_asv.core.errors import UserError

        app = build_app(sys.argv[1:])
        collect_seldom()
    try:
        app()
    except (UserError, OSError) as error:
        message = describe_os_error(error) if isinstance(error, OSError) else error
        _flush_or_drop_output()
        stderr.print(f"Error: {message}", style="red")
        sys.exit(FAILED)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(FAILED)
