"""Commands that run in the test's own process, so that a file of tests loads the stack once."""

from contextlib import ExitStack, chdir
from importlib import import_module

import pytest
from adjustments import SECONDS_PER_PAIR, SHORT_RUNS
from helpers import FAST
from typer.testing import CliRunner

from torchrec_asv.commands import build_app
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.pool.engine import LocalEngine
from torchrec_asv.workspace import bench


@pytest.fixture(scope="module", autouse=True)
def one_engine():
    """The commands of the file that imports this share their workers, for each suite."""
    started = {}

    def shared(options, device, lanes):
        if (key := (options.project, options.suite.key)) not in started:
            engine = started[key] = LocalEngine(options, device, 1)
            cleanup.callback(engine.close)
            engine.close = lambda: None
        return started[key]

    with ExitStack() as cleanup, pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench, "LocalEngine", shared)
        yield


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    for name, shorten in SHORT_RUNS.items():
        shorten(import_module(name), monkeypatch.setattr)


@pytest.fixture(autouse=True)
def few_pairs(monkeypatch):
    few = Sampling(min_pairs=4, max_pairs=4, precision=0.2, seconds_per_pair=SECONDS_PER_PAIR)
    monkeypatch.setattr(bench.Bench, "sampling", few)


def invoke(*arguments, cwd, env=None, status=0):
    with chdir(cwd):
        variables = FAST | (env or {})
        done = CliRunner().invoke(build_app(), arguments, env=variables, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done
