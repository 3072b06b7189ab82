"""The code that a case's page shows."""

import importlib.util
import sys

from torchrec_asv.worker.cases.shown_code import with_helpers
from torchrec_asv.worker.runtime import roots

SHARED = """
import functools

def seeded(): return 1

def build():
    from torchrec import Thing
    return Thing(seeded())

@functools.cache
def lasting(): return build()

class Base:
    def prepare(self): self.thing = lasting()
    def unused(self): return build()
"""
OWN = """
from ._shared import Base, seeded

def _call(thing): return thing.to_dict()

class Own(Base):
    def setup(self):
        super().prepare()
        self.run, self.seed = _call, seeded()
    def time_it(self): return self.run(self.thing)
"""


def test_it_has_the_helpers_that_lead_to_torchrec_and_no_others(tmp_path, monkeypatch):
    package = tmp_path / "benchmarks"
    package.mkdir()
    for name, text in {"__init__": "", "_shared": SHARED, "own": OWN}.items():
        (package / f"{name}.py").write_text(text)
    spec = importlib.util.spec_from_file_location("shown_suite", package / "__init__.py")
    monkeypatch.setitem(sys.modules, "shown_suite", importlib.util.module_from_spec(spec))
    monkeypatch.setattr(roots, "ALL", ["", str(tmp_path)])
    own = importlib.import_module("shown_suite.own").Own()
    first, *helpers = with_helpers("the code", [own.time_it, own.setup], type(own)).split("\n\n")
    assert first == "the code"
    names = [text.partition("def ")[2].partition("(")[0] for text in helpers]
    assert names == ["prepare", "_call", "lasting", "build"]
