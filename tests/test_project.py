"""Only the project's record names the code under test, so another record measures other code."""

import json

import pytest
from helpers import Clone
from in_process import invoke, short_runs  # noqa: F401

from torchrec_asv.project import Project

SHOP = Project(package="shop", held_still=("torch",), preloaded=("torch._dynamo",))
TILL = "def total():\n    return sum(range(2000))\n"
SCRIPT = "from shop import till\n\ndef step():\n    till.total()\n"


@pytest.mark.stack
def test_another_package_is_found_traced_timed_and_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("torchrec_asv.workspace.opening.TORCHREC", SHOP)
    files = {"src/shop/__init__.py": "", "src/shop/till.py": TILL, "job.py": SCRIPT}
    clone = Clone(tmp_path / "clone", files=files)
    clone.replace("src/shop/till.py", "    return", "    sum(range(50_000))\n    return")
    options = "--script", "job.py:step", "-b", "time_step$", "--threshold", "60", "--format", "json"
    found = json.loads(invoke("diff", "HEAD", *options, cwd=clone.path, status=1).stdout)
    case = next(case for case in found["cases"] if case["name"].endswith("time_step"))
    assert (case["verdict"], case["runs"]) == ("slower", ["total"])
    line = case["causes"][0]["lines"][0]
    assert (line["line"], line["text"]) == (2, "sum(range(50_000))")
    assert line["file"].endswith("shop/till.py")
