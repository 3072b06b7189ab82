"""A small package whose calls count their own work, and many ways to edit it.

It has the same parts three times, with a site's name for `§`. Cases call `a` and `b` without their
flag, and none calls `z`.
"""

import json
import subprocess
import sys

SITES = "a", "b", "z"

_METER = """\
spent = [0]
def spend(amount):
    spent[0] += amount
    sum(range(amount))
"""
_CONSTS = """\
DOTTED = 1
ALIASED = 1
BEHIND_FLAG = 1
DEFAULT = 1
ROOT = 1
DERIVED = 2 * ROOT
EARLY = 1
COPY = EARLY
EARLY = 7
DISTANT = 1
TABLE = {"size": 1}
STEPS = {False: lambda: abs(1), True: lambda: abs(2)}
"""
_STATE = """\
import dataclasses
import os
import random
from torchrec.meter import spend
class Holder:
    def __init__(self):
        self.held = 1
HOLD = Holder()
class Sizes:
    width = 1
    spare = 1
@dataclasses.dataclass
class Options:
    depth: int = 1
HOOKS = []
SEED = random.Random().random()
def hook(function):
    HOOKS.append(function)
    return function
@hook
def first_hook():
    spend(2)
def spare_hook():
    spend(3)
def scaled(times):
    def decorate(function):
        def wrapper():
            for _ in range(times):
                function()
        return wrapper
    return decorate
@scaled(1)
def repeated():
    spend(1)
repeated.address = id(repeated)
def typed(amount: int = 4):
    pass
os.environ["MADE_UP_§"] = "1"
"""
_CALLS = """\
import os
import torchrec.§.consts
from torchrec.§ import consts, state
from torchrec.§.consts import ALIASED as RENAMED
from torchrec.§.state import HOLD, HOOKS
from torchrec.meter import spend
from torchrec.tests import helper_§
class Base:
    def size(self):
        return 1
class Large:
    def size(self):
        return 70
class Part(Base):
    pass
def inner(amount=consts.DEFAULT):
    spend(amount)
def other():
    spend(50)
def call(flag):
    spend(11)
    spend(12)
    if flag:
        spend(13)
        spend(consts.BEHIND_FLAG + state.Sizes.spare)
    spend(consts.STEPS[flag]() + int(state.SEED))
    spend(14) if flag else spend(15)
    later = lambda: spend(16)
    flag and later()
    inner()
    spend(torchrec.§.consts.DOTTED + RENAMED + consts.DERIVED + consts.COPY + consts.DISTANT)
    spend(consts.TABLE["size"] + HOLD.held + state.Sizes.width + state.Options().depth)
    spend(Part().size() + int(os.environ["MADE_UP_§"]) + helper_§.size())
    spend(len(state.typed.__annotations__["amount"].__name__))
    for each in HOOKS:
        each()
    state.repeated()
"""
_PARTS = {
    "§/__init__.py": "",
    "§/consts.py": _CONSTS,
    "§/state.py": _STATE,
    "§/calls.py": _CALLS,
    "§/distant.py": "from torchrec.§ import consts\n",
    "tests/helper_§.py": "def size():\n    return 1\n",
}
FILES = {
    "torchrec/__init__.py": "".join(f"from .{site} import calls, distant\n" for site in SITES),
    "torchrec/meter.py": _METER,
    "torchrec/tests/__init__.py": "",
    **{
        f"torchrec/{path}".replace("§", site): text.replace("§", site)
        for site in SITES
        for path, text in _PARTS.items()
    },
}
BENCHMARKS = """\
from torchrec.a import calls as a
from torchrec.b import calls as b
tier = "full"
def time_a():
    a.call(False)
def time_b():
    b.call(False)
def timeraw_import():
    return "import torchrec"
"""

_END = "    state.repeated()\n"
# Each has its file, and a text to replace. `#` stands for a number.
EDITS = {
    "statement": ("calls", "spend(11)", "spend(#)"),
    "deleted": ("calls", "    spend(12)\n", ""),
    "moved into a branch": ("calls", "    inner()\n", "    if flag:\n        inner()\n"),
    "old branch": ("calls", "spend(13)", "spend(#)"),
    "new branch": ("calls", _END, f"{_END}    if flag:\n        spend(#)\n"),
    "new branch in one line": ("calls", _END, f"{_END}    if flag: spend(#)\n"),
    "new branch that is taken": ("calls", _END, f"{_END}    if not flag:\n        spend(#)\n"),
    "named flag": ("calls", _END, f"{_END}    on = bool(flag)\n    if on:\n        spend(#)\n"),
    "flag in a function": (
        "calls",
        _END,
        f"{_END}    if is_on(flag):\n        spend(#)\ndef is_on(flag):\n    return flag\n",
    ),
    "base class": ("calls", "Part(Base)", "Part(Large)"),
    "lambda in a table": ("consts", "abs(1)", "abs(#)"),
    "spare lambda in a table": ("consts", "abs(2)", "abs(#)"),
    "spare class attribute": ("state", "spare = 1", "spare = #"),
    "condition": ("calls", "    if flag:\n        spend(13", "    if not flag:\n        spend(13"),
    "choice": ("calls", "spend(14)", "spend(#)"),
    "lambda": ("calls", "spend(16)", "spend(#)"),
    "override": ("calls", "    pass\n", "    def size(self):\n        return #\n"),
    "shadowed": ("calls", "def call(", "inner = other\ndef call("),
    "dotted constant": ("consts", "DOTTED = 1", "DOTTED = #"),
    "renamed constant": ("consts", "ALIASED = 1", "ALIASED = #"),
    "import with a fallback": (
        "calls",
        "def inner(",
        "try:\n    from .consts import EARLY as RENAMED\nexcept ImportError:\n    pass\ndef inner(",
    ),
    "constant in a branch": ("consts", "BEHIND_FLAG = 1", "BEHIND_FLAG = #"),
    "default": ("consts", "DEFAULT = 1", "DEFAULT = #"),
    "derived constant": ("consts", "ROOT = 1", "ROOT = #"),
    "moved constant": ("consts", "COPY = EARLY\nEARLY = 7\n", "EARLY = 7\nCOPY = EARLY\n"),
    "set from afar": ("distant", "consts\n", "consts\nconsts.DISTANT = #\n"),
    "filled from afar": ("distant", "consts\n", "consts\nconsts.TABLE.update(size=#)\n"),
    "constructor": ("state", "self.held = 1", "self.held = #"),
    "class attribute": ("state", "width = 1", "width = #"),
    "field": ("state", "depth: int = 1", "depth: int = #"),
    "registered": ("state", "def spare_hook", "@hook\ndef spare_hook"),
    "unregistered": ("state", "@hook\ndef first", "def first"),
    "decorator": ("state", "@scaled(1)", "@scaled(#)"),
    "annotation": ("state", "amount: int", "amount: float"),
    "variable": ("state", '"] = "1"', '"] = "#"'),
    "test helper": ("helper", "return 1", "return #"),
}

_COUNT = """
import json, sys, torchrec
from torchrec.meter import spent
work = {}
for site in sys.argv[1:]:
    for flag in (False, True):
        spent[0] = 0
        getattr(torchrec, site).calls.call(flag)
        work[site + "!" * flag] = spent[0]
print(json.dumps(work))
"""


def edited(files, name, site, number=99):
    part, old, new = EDITS[name]
    path = f"torchrec/tests/helper_{site}.py" if part == "helper" else f"torchrec/{site}/{part}.py"
    return files | {path: files[path].replace(old, new.replace("#", str(number)), 1)}


def work_of(files, folder):
    """Runs each call by itself. One with its flag on has a `!`."""
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    command = [sys.executable, "-S", "-B", "-c", _COUNT, *SITES]
    return json.loads(subprocess.check_output(command, cwd=folder))
