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
from asv import results, step_detect, util
from asv.plugins.git import Git

from torchrec_asv.analysis.thinning import Piece, fit_thinned

LONGEST_EXACT_SERIES = 300


@contextmanager
def long_history_patches() -> Iterator[None]:
    read_once = cache(_read_results)
    replacements: list[tuple[Any, str, Any]] = [
        (asv.commands.publish, "iter_results", read_once),
        (asv.plugins.regressions, "iter_results", read_once),
        (Git, "get_tags", cache(Git.get_tags)),
        (Git, "get_hashes_from_range", cache(Git.get_hashes_from_range)),
        (step_detect, "detect_steps", partial(_detect_steps, step_detect.detect_steps)),
        # asv's worker processes would each print a traceback on Ctrl-C.
        (util, "get_multiprocessing_pool", lambda _: ThreadPool(1)),
    ]
    with ExitStack() as patches:
        for owner, name, replacement in replacements:
            patches.enter_context(patch.object(owner, name, replacement))
        yield


def _read_results(folder: str) -> list[Any]:
    return list(results.iter_results(folder))


def _detect_steps(
    original: Callable[..., list[Piece]], y: Sequence[float | None], w: Sequence[float | None]
) -> list[Piece]:
    """asv's fit takes seconds for each long series."""
    if len(y) <= LONGEST_EXACT_SERIES:
        return original(y, w)
    return fit_thinned(np.array(y, dtype=float), original)
