"""Every change to asv, and every private name of asv_runner that we rely on.

tests/test_patches.py has a scenario for each row, which fails without it.
"""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from asv.util import UserError

from torchrec_asv.plugin import (
    asv_git,
    continuous,
    find,
    long_history,
    publish,
    run,
    session,
    small_commands,
)

PINNED_ASV = "0.6.6"
EXPLORER = "explorer.html"


@dataclass(frozen=True)
class Patch:
    """A replacement for one name in asv.

    A class takes the original's place. A function is called with the original, and then with the
    call's arguments.
    """

    module: str
    attribute: str
    replacement: Callable[..., Any]

    def locate(self) -> tuple[Any, str]:
        *owners, name = self.attribute.split(".")
        return functools.reduce(getattr, owners, importlib.import_module(self.module)), name


@dataclass(frozen=True)
class Edit:
    """A replacement in one file of the site that asv publishes."""

    file: str
    old: str
    new: str


@functools.cache
def apply_patches() -> None:
    if (found := version("asv")) != PINNED_ASV:
        raise UserError(f"torchrec-asv needs asv {PINNED_ASV}, and {found} is installed.")
    for patch in PATCHES:
        owner, name = patch.locate()
        if isinstance(patch.replacement, type):
            setattr(owner, name, patch.replacement)
        else:
            setattr(owner, name, _around(getattr(owner, name), patch.replacement))


def _around(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the original in a function. A partial would not get `self` in place of a method."""
    return lambda *arguments, **options: replacement(original, *arguments, **options)


def apply_edits(site: Path) -> None:
    """Edits asv's site, and moves its page aside for our front page."""
    for edit in EDITS:
        path = site / edit.file
        path.write_bytes(path.read_bytes().replace(edit.old.encode(), edit.new.encode()))
    (site / "index.html").replace(site / EXPLORER)


def _as_text(file: str, before: str, value: str) -> Edit:
    """Makes an edit that escapes a user's text where a script puts it into HTML."""
    return Edit(file, before + value, f"{before}$('<span/>').text({value}).html()")


PATCHES = (
    # The workspace, around each command.
    Patch("asv.commands.check", "Check.run_from_conf_args", session.without_fetching),
    Patch("asv.commands.compare", "Compare.run_from_conf_args", session.without_fetching),
    Patch("asv.commands.rm", "Rm.run_from_conf_args", session.without_fetching),
    Patch("asv.commands.show", "Show.run_from_conf_args", session.without_fetching),
    Patch("asv.commands.continuous", "Continuous.run_from_conf_args", continuous.continuous),
    Patch("asv.commands.find", "Find.run_from_conf_args", session.in_workspace),
    Patch("asv.commands.publish", "Publish.run_from_conf_args", session.in_workspace),
    Patch("asv.commands.run", "Run.run_from_conf_args", session.in_workspace),
    Patch("asv.commands.setup", "Setup.run_from_conf_args", session.in_workspace),
    Patch("asv.plugins.github", "GithubPages.run_from_conf_args", session.in_workspace),
    # `asv run`, on our engine and our store.
    Patch("asv.commands.run", "Run.run", run.run),
    Patch("asv.commands.run", "run_benchmarks", run.run_benchmarks),
    Patch("asv.commands.run", "Results", run.Results),
    Patch("asv.commands.run", "Machine", run.Machine),
    Patch("asv.commands.run", "Benchmarks", run.Benchmarks),
    Patch("asv.environment", "get_environments", run.get_environments),
    # The other commands.
    Patch("asv.commands.check", "Check.run", small_commands.check),
    Patch("asv.commands.compare", "Compare.run", small_commands.compare),
    Patch("asv.commands.compare", "Compare.print_table", continuous.print_table),
    Patch("asv.commands.compare", "unroll_result", continuous.mark_scores),
    Patch("asv.commands.compare", "_is_result_better", continuous.is_better),
    Patch("asv.commands.find", "Find.run", find.find),
    Patch("asv.commands.asv_profiling", "Profile.run", small_commands.profile),
    Patch("asv.commands.rm", "Rm.run", small_commands.remove),
    Patch("asv.commands.setup", "Setup.run", small_commands.setup),
    Patch("asv.util", "write_json", small_commands.write_json),
    Patch("asv.util", "check_output", asv_git.check_output),
    # The site.
    Patch("asv.commands.publish", "Publish.run", functools.partial(publish.publish, apply_edits)),
    Patch("asv.commands.preview", "Preview.run", publish.preview),
    Patch("asv.plugins.github", "GithubPages.run", publish.gh_pages),
    Patch("asv.util", "get_multiprocessing_pool", publish.one_thread),
    # Thousands of commits.
    Patch("asv.commands.publish", "GraphSet", long_history.graph_set),
    Patch("asv.commands.publish", "iter_results", long_history.iter_results),
    Patch("asv.plugins.regressions", "iter_results", long_history.iter_results),
    Patch("asv.step_detect", "detect_steps", long_history.detect_steps),
)

_GRID_TAB = '<li id="nav-li-" '
_WITHOUT_NETWORK = (
    'location.replace(/^#\\/?regressions/.test(location.hash) ? "changes.html#offline=1&show=open"'
    ' : "cases.html#offline=1&metric=&search=" + location.hash.replace(/^#(\\/.*)?|\\?.*/g, ""))'
)
EDITS = (
    Edit("index.html", _GRID_TAB, f'<li><a href="index.html">Front page</a></li>{_GRID_TAB}'),
    # Without its libraries, it gives way to our page of the same data.
    Edit("index.html", 'window.location = "error.html"', _WITHOUT_NETWORK),
    # Sorting on arrival made a step in the browser's history, to which Back kept returning.
    Edit("regressions.js", "window.location.hash = new_hash", "window.location.replace(new_hash)"),
    _as_text("asv_ui.js", "'<div class=\"panel-heading\">' + ", "heading"),
    _as_text("graphdisplay.js", '<b class="caret-right"/> \' + ', "parts[j]"),
    _as_text("graphdisplay.js", "bm_name + '\">' + ", "name"),
    _as_text("graphdisplay.js", "title: ", "bm.code"),
    _as_text("graphdisplay.js", "title: ", "contents"),
    _as_text("graphdisplay.js", "details.push(", "key + ': ' + val"),
    _as_text("graphdisplay.js", "font-size:smaller;'>\" + ", "tag"),
    _as_text("summarygrid.js", "'<div class=\"benchmark-text\">' + ", "display_name"),
    _as_text("summarygrid.js", "title: ", "bm.name"),
    _as_text("summarygrid.js", "title: ", "bm.code"),
    _as_text("summarygrid.js", "'<h1>' + ", "group"),
    _as_text("summarylist.js", "details.push(", "key + ': ' + val"),
    _as_text("jquery.flot.axislabels.js", 'style="position:absolute;">\' + ', "opts.axisLabel"),
)

# Of asv_runner's benchmark objects. worker/ uses them in a stack, where this module is absent.
RUNNER_ATTRIBUTES = {
    "_attr_sources": "the function, its instance and its module, in asv's order",
    "_params": "the values of each parameter, where `params` has their reprs",
    "_skip_tuples": "the combinations that a decorator skips",
    "_current_params": "set, to choose a combination that may lie off the grid",
    "_build_params": "gives the arguments of a call, with what `setup_cache` returned first",
    "_setups": "each `setup`, the module's first",
    "_setup_cache": "the `setup_cache` function, if any",
    "_timeraw_env": "exists only on a `timeraw_` benchmark",
    "_get_timer": "gives the timer that runs a `timeraw_` benchmark in a new interpreter",
}
