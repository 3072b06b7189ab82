import pytest

from torchrec_asv.workspace.settings import PREFIX, Settings


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in Settings.model_fields:
        monkeypatch.delenv(PREFIX + name.upper(), raising=False)
