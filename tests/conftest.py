import pytest

from torchrec_asv.workspace.settings import PREFIX, Settings

LONGEST_FILE = "test_suite.py"


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in Settings.model_fields:
        monkeypatch.delenv(PREFIX + name.upper(), raising=False)


def pytest_collection_modifyitems(items):
    """The slow files start first, so that no worker is left alone with one at the end."""
    stack, browser = (
        {item.path for item in items if item.get_closest_marker(mark)}
        for mark in ("stack", "browser")
    )
    items.sort(key=lambda item: (item.path not in browser, item.path not in stack))
    items.sort(key=lambda item: item.path.name != LONGEST_FILE)
