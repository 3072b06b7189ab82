"""Where `measure` writes. A bad path is refused before the run, not after it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.measure.row_files import render_csv, render_json, render_trace
from torchrec_asv.measure.row_table import problems, render_tables
from torchrec_asv.measure.rows import Results

STDOUT = Path("-")
PLOT_FORMATS = (".png", ".svg", ".pdf")


def check_destinations(paths: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    """Refuses a file that cannot be written or is named twice. `paths` has them by option."""
    users = {path.resolve(): "--tables" for path in inputs}
    for option, path in paths.items():
        if option == "--plot" and path.suffix.lower() not in PLOT_FORMATS:
            raise UserError(f"--plot {path}: the name must end in {', '.join(PLOT_FORMATS)}.")
        if (other := users.setdefault(path.resolve(), option)) != option:
            raise UserError(f"{other} and {option} both name {path}. Give each a file of its own.")
        if path == STDOUT:
            continue
        if path.is_dir():
            raise UserError(f"{option} {path} is a folder. Name a file.")
        if not path.parent.is_dir():
            raise UserError(f"{option} {path}: there is no folder {path.parent}.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UserError(f"{option} {path} cannot be written: permission denied.")


def write_results(results: Results, files: Mapping[str, Path]) -> None:
    if STDOUT not in files.values():
        print(render_tables(results), end="")
    for problem in problems(results.rows):
        say(problem)
    renderers = {"--csv": render_csv, "--json": render_json, "--trace": render_trace}
    for option, path in files.items():
        if option == "--plot":
            from torchrec_asv.measure.row_plot import save_plot

            save_plot(results, path)
        elif path == STDOUT:
            print(renderers[option](results), end="")
        else:
            path.write_bytes(renderers[option](results).encode())
