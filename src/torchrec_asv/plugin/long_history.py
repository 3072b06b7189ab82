"""Patches that last for one publish, and let asv's part of it cope with thousands of commits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from multiprocessing.pool import ThreadPool
from typing import Any
from unittest.mock import patch

import asv.commands.publish
import asv.plugins.regressions
import numpy as np
from asv import step_detect, util
from asv.benchmarks import Benchmarks
from asv.plugins.git import Git
from asv.repo import get_repo

from torchrec_asv.analysis.thinning import Piece, fit_thinned
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.history.git import Repository
from torchrec_asv.plugin.graphs import GraphSet, ResultFile, read_result_files

LONGEST_EXACT_SERIES = 300


@contextmanager
def long_history_patches(conf: Any, only: set[str] | None) -> Iterator[None]:
    """`only` holds the ids of the commits to publish."""
    with ExitStack() as patches:

        def replace(owner: object, name: str, replacement: object) -> None:
            patches.enter_context(patch.object(owner, name, replacement))

        replace(Git, "_run_git", _quick_git(Git._run_git, conf.workspace.history))
        replace(step_detect, "detect_steps", partial(_detect_steps, step_detect.detect_steps))
        # asv's worker processes would each print a traceback on Ctrl-C.
        replace(util, "get_multiprocessing_pool", lambda _: ThreadPool(1))
        benchmarks = Benchmarks.load(conf)
        files = list(read_result_files(conf.results_dir, benchmarks))
        # Results from before the plugin may describe their machine otherwise, which asv handles.
        if len({frozenset(file.graph_params) for file in files}) == 1:
            files = [file for file in files if only is None or file.commit_hash in only]
            graphs = _fill_graphs(conf, files, benchmarks)
            replace(asv.commands.publish, "GraphSet", lambda: graphs)
            replace(asv.commands.publish, "iter_results", lambda _: files)
            replace(asv.plugins.regressions, "iter_results", lambda _: files)
        yield


def _quick_git(original: Callable[..., str], history: Repository) -> Callable[..., str]:
    """asv asks git about each tag and each step, and forks this large process every time."""
    ask = cache(history.text)

    def run_git(repo: Any, arguments: list[str], **options: Any) -> str:
        try:
            return ask(*arguments)
        except ProgramError:
            return original(repo, arguments, **options)

    return run_git


def _fill_graphs(conf: Any, files: list[ResultFile], benchmarks: Any) -> GraphSet:
    repo = get_repo(conf)
    revisions = repo.get_revisions({file.commit_hash for file in files})
    branches = {branch: set(repo.get_branch_commits(branch)) for branch in conf.branches}
    return GraphSet(files, benchmarks, revisions, branches, set(repo.get_tags().values()))


def _detect_steps(
    original: Callable[..., list[Piece]], y: Sequence[float | None], w: Sequence[float | None]
) -> list[Piece]:
    """asv's fit takes seconds for each long series."""
    if len(y) <= LONGEST_EXACT_SERIES:
        return original(y, w)
    return fit_thinned(np.array(y, dtype=float), original)
