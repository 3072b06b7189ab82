"""Commands that run in the test's own process, so that a file of tests loads the stack once."""

from contextlib import ExitStack, chdir

import pytest
from adjustments import SHORT_RUNS
from helpers import FAST
from typer.testing import CliRunner

from torchrec_asv.commands import build_app
from torchrec_asv.pool.engine import LocalEngine
from torchrec_asv.workspace import bench


@pytest.fixture(scope="module", autouse=True)
def one_engine():
    """The commands of the file that imports this share their workers, and so a project's suite."""
    started = {}

    def shared(options, device, lanes):
        if options.project not in started:
            engine = started[options.project] = LocalEngine(options, device, 1)
            cleanup.callback(engine.close)
            engine.close = lambda: None
        return started[options.project]

    with ExitStack() as cleanup, pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench, "LocalEngine", shared)
        yield


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    for module, constants in SHORT_RUNS.items():
        for name, value in constants.items():
            monkeypatch.setattr(f"{module}.{name}", value)


def invoke(*arguments, cwd, env=None, status=0):
    with chdir(cwd):
        variables = FAST | (env or {})
        done = CliRunner().invoke(build_app(), arguments, env=variables, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done
