"""Commands that run in the test's own process, so that a file of tests loads the stack once."""

from contextlib import ExitStack, chdir

import pytest
from helpers import FAST
from typer.testing import CliRunner

from torchrec_asv.commands import build_app
from torchrec_asv.compare import timed_pairs
from torchrec_asv.explain import profiling
from torchrec_asv.pool.engine import LocalEngine
from torchrec_asv.workspace import bench


@pytest.fixture(scope="module", autouse=True)
def one_engine():
    """The commands of the file that imports this share their workers, and so their suite."""
    started = []

    def shared(options, device, lanes):
        if not started:
            started.append(LocalEngine(options, device, 1))
            cleanup.callback(started[0].close)
            started[0].close = lambda: None
        return started[0]

    with ExitStack() as cleanup, pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench, "LocalEngine", shared)
        yield


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    """For a file whose plants are large, and lie in every call."""
    monkeypatch.setattr(timed_pairs, "LONG_RUN_SECONDS", (0.05, 0.15))
    monkeypatch.setattr(profiling, "LIMIT_SECONDS", 0.5)


def invoke(*arguments, cwd, env=None, status=0):
    with chdir(cwd):
        variables = FAST | (env or {})
        done = CliRunner().invoke(build_app(), arguments, env=variables, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done
