import gc
import os

import pytest
from adjustments import allow_made_up_projects

from torchrec_asv.workspace import opening
from torchrec_asv.workspace.settings import PREFIX, SETTING_TYPES

allow_made_up_projects(opening)
# Each of the tests' many commits would otherwise start git's housekeeping, and wait for the disk.
os.environ["GIT_CONFIG_PARAMETERS"] = "'maintenance.auto=false' 'core.fsync=none'"
# Or numpy starts a thread in each command, which spins for a while.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

LONGEST_FILES = {
    "test_suite",
    "test_sweep",
    "test_reach",
    "test_sustained",
    "test_explain",
    "test_work",
    "test_walked_work",
    "test_kills",
    "test_long_job",
    "test_asv",
    "test_scripts",
    "test_earning",
    "test_by_tests",
}


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in SETTING_TYPES:
        monkeypatch.delenv(PREFIX + name.upper(), raising=False)


def pytest_collection_modifyitems(items):
    """The slow files start first, so that no worker is left alone with one at the end."""
    stack, browser = (
        {item.path for item in items if item.get_closest_marker(mark)}
        for mark in ("stack", "browser")
    )
    items.sort(key=lambda item: (item.path not in browser, item.path not in stack))
    items.sort(key=lambda item: item.path.stem not in LONGEST_FILES)


def pytest_collection_finish():
    """Spares each full collection the modules and the tests, which all stay."""
    gc.freeze()
