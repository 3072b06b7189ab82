import pytest

from torchrec_asv.code.fingerprint import benchmark_version, executed_code
from torchrec_asv.project import TORCHREC

SUITE = {
    "benchmarks/a.py": '''
from ._inputs import draw, unrelated

class A:
    """Why."""
    params = [1, 2]
    size = 10

    def setup(self, n):
        self.data = draw(n, self.size)  # A comment.

    def time_sum(self, n):
        return sum(self.data)

    def check_output(self, output, n):
        assert output == unrelated(n)
''',
    "benchmarks/_inputs.py": """
SEED = 3

def draw(n, size):
    unrelated = [SEED] * n
    return unrelated * size

def unrelated(n):
    return 30 * n
""",
}

FILES = {
    "torchrec/__init__.py": "from torchrec.tensor import Tensor\n",
    "torchrec/limits.py": "LIMIT = 4\nOTHER = 1\n\ndef logged(f):\n    return f\n",
    "torchrec/patches.py": "from torchrec import Tensor as T\nT.run = None\n",
    "torchrec/extras.py": "import torch\ntorch.fx.wrap('len')\n",
    "torchrec/tensor.py": """
from torchrec import limits
from torchrec.limits import logged

class Tensor:
    @logged
    def run(self):
        return limits.LIMIT

    def idle(self):
        return 1
""",
}


def edited(files, old, new):
    assert sum(old in text for text in files.values()) == 1
    return {path: text.replace(old, new) for path, text in files.items()}


def reader(files):
    return {path: text.encode() for path, text in files.items()}.get


def version(files):
    functions = [("benchmarks/a.py", "A.setup"), ("benchmarks/a.py", "A.time_sum")]
    return benchmark_version(reader(files), functions, [("benchmarks/a.py", "A")])


@pytest.mark.parametrize(
    ("old", "new", "starts_anew"),
    [
        ("# A comment.", "# Another.", False),
        ("Why.", "Because.", False),
        ("sum(self.data)", "sum(\n            self.data,\n        )", False),
        ("def draw(n, size)", "def draw(n: int, size: int) -> list", False),
        ("[1, 2]", "[1, 2, 3]", False),
        ("assert output ==", "assert output >=", False),
        ("30 * n", "31 * n", False),
        ("sum(self.data)", "max(self.data)", True),
        ("size = 10", "size = 11", True),
        ("unrelated * size", "unrelated * size * 2", True),
        ("SEED = 3", "SEED = 0", True),
    ],
)
def test_a_version_follows_the_workload(old, new, starts_anew):
    assert (version(edited(SUITE, old, new)) != version(SUITE)) == starts_anew


@pytest.mark.parametrize(
    ("old", "new", "is_candidate"),
    [
        ("return 1", "return 2", False),
        ("OTHER = 1", "OTHER = 2", False),
        ("class Tensor:", "class Tensor:  # A comment.", False),
        ("    def idle", "    def spare(self): ...\n    def idle", False),
        ("import Tensor\n", "import Tensor\nimport torchrec.extras\n", False),
        ("return limits.LIMIT", "return limits.LIMIT + 1", True),
        ("LIMIT = 4", "LIMIT = 5", True),
        ("def run(self)", "def run(self: Unknown)", True),
        ("    return f", "    return lambda self: f(self)", True),
        ("    def idle", "    def __getattribute__(self, name): ...\n    def idle", True),
        ("import Tensor\n", "import Tensor\nimport torchrec.patches\n", True),
        ("        return 1\n", "        return 1\nTensor.run = Tensor.idle\n", True),
        ("class Tensor:", "class Tensor(:", True),
    ],
)
def test_a_commit_is_a_candidate_if_it_edits_what_runs(old, new, is_candidate):
    before, after = (
        executed_code(reader(files), [("torchrec/tensor.py", "Tensor.run")], TORCHREC)
        for files in (FILES, edited(FILES, old, new))
    )
    assert (before.digest != after.digest) == is_candidate
    assert {"torchrec/limits.py", "torchrec/__init__.py"} <= before.files


@pytest.mark.parametrize(
    "source",
    [
        "SIZES = {}\nSIZES.update(n=100)\ndef run():\n    return SIZES",
        "def inner(): return 100\ndef make(): return inner()\nN = make()\ndef run(): return N",
        "def wrap(f): return f, 100\ndef deco(f): return wrap(f)\n@deco\ndef run(): pass",
        "class C:\n    def __init__(self): self.n = 100\nHELD = C()\ndef run(): return HELD.n",
        "from torchrec.m100 import helper\ndef run():\n    helper()",
    ],
)
def test_what_ran_on_import_for_a_function_is_part_of_it(source):
    def digest(text):
        files = {f"torchrec/m{n}.py": b"def helper(): pass" for n in (100, 101)}
        files["torchrec/a.py"] = text.encode()
        return executed_code(files.get, [("torchrec/a.py", "run")], TORCHREC).digest

    assert digest(source) != digest(source.replace("100", "101"))
    assert digest(source) == digest(source + "\ndef unused():\n    pass")


@pytest.mark.parametrize("statement", ["import torchrec", "import torchrec.sparse.consts"])
def test_a_constant_that_is_read_through_its_whole_path_is_part_of_its_reader(statement):
    def digest(value):
        files = {
            "torchrec/a.py": f"{statement}\ndef run(): return torchrec.sparse.consts.C",
            "torchrec/sparse/consts.py": f"C = {value}",
        }
        return executed_code(reader(files), [("torchrec/a.py", "run")], TORCHREC).digest

    assert digest(1) != digest(2)
