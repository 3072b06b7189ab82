"""The code that a case's page shows."""

from torchrec_asv.code.shown_code import with_helpers
from torchrec_asv.project import TORCHREC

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


def shown(shared=SHARED, own=OWN):
    files = {"benchmarks/_shared.py": shared.encode(), "benchmarks/own.py": own.encode()}
    hooks = [("benchmarks/own.py", "Own.time_it"), ("benchmarks/own.py", "Own.setup")]
    classes = [("benchmarks/own.py", "Own"), ("benchmarks/_shared.py", "Base")]
    return with_helpers("the code", files.get, hooks, classes, TORCHREC).split("\n\n")


def test_it_has_the_helpers_that_lead_to_torchrec_and_no_others():
    first, *helpers = shown()
    assert first == "the code"
    names = [text.partition("def ")[2].partition("(")[0] for text in helpers]
    assert names == ["prepare", "_call", "lasting", "build"]
    assert helpers[0] == "def prepare(self): self.thing = lasting()"
    assert helpers[2] == "@functools.cache\ndef lasting(): return build()"


def test_a_helper_class_is_shown_whole_also_when_a_table_names_it():
    rank = "class Rank:\n    # Why.\n    def run(self): return torch.ops.fbgemm.permute()"
    own = OWN.replace("Base, seeded", "KINDS, Base").replace("seeded()", "KINDS['a']")
    assert rank in shown(f"{SHARED}\n{rank}\nKINDS = {{'a': Rank}}\n", own)


def test_an_annotation_leads_to_torchrec_too():
    seeded = "def seeded(thing: Thing = None): return 1"
    shared = SHARED.replace("def seeded(): return 1", f"from torchrec import Thing\n{seeded}")
    assert seeded in shown(shared)
