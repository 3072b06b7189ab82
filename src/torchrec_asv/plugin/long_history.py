"""What lets asv's part of a publish cope with thousands of commits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from asv.benchmarks import Benchmarks
from asv.repo import get_repo

from torchrec_asv.plugin.graphs import GraphSet, ResultFile, read_result_files
from torchrec_asv.plugin.thinning import Piece, fit_thinned

LONGEST_EXACT_SERIES = 300


class _Loaded(NamedTuple):
    files: list[ResultFile]
    graphs: GraphSet


_current: ContextVar[_Loaded | None] = ContextVar("loaded", default=None)


@contextmanager
def results_loaded(conf: Any, only: set[str] | None) -> Iterator[None]:
    """Loads the results once, where asv would read every file three times.

    `only` has the ids of the commits to load, or is None for all.
    """
    token = _current.set(_load(conf, only))
    try:
        yield
    finally:
        _current.reset(token)


def _load(conf: Any, only: set[str] | None) -> _Loaded | None:
    benchmarks = Benchmarks.load(conf)
    files = list(read_result_files(conf.results_dir, benchmarks))
    # Results from before the plugin may describe their machine otherwise, which asv handles.
    if len({frozenset(file.graph_params) for file in files}) != 1:
        return None
    files = [file for file in files if only is None or file.commit_hash in only]
    repo = get_repo(conf)
    revisions = repo.get_revisions({file.commit_hash for file in files})
    branches = {branch: set(repo.get_branch_commits(branch)) for branch in conf.branches}
    tagged = set(repo.get_tags().values())
    graphs = GraphSet(files, benchmarks, revisions, branches, tagged)
    return _Loaded(files, graphs)


def graph_set(original: Callable[[], Any]) -> Any:
    return loaded.graphs if (loaded := _current.get()) else original()


def iter_results(original: Callable[[str], Any], folder: str) -> Any:
    return loaded.files if (loaded := _current.get()) else original(folder)


def detect_steps(
    original: Callable[..., list[Piece]], y: Sequence[float | None], w: Sequence[float | None]
) -> list[Piece]:
    """Fits steps to a series, and thins a long one first, since asv's fit would take seconds."""
    if len(y) <= LONGEST_EXACT_SERIES:
        return original(y, w)
    return fit_thinned(np.array(y, dtype=float), original)
