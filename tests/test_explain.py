"""One commit with a slowdown of every kind, and what is said of each."""

import json
import re

import pytest
from helpers import (
    JAGGED,
    WHOLE_RUNS,
    Clone,
    cli,
    made_up_workspace,
    make_workspace,
)

from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.diff.json_report import print_diff_json
from torchrec_asv.diff.report import as_markdown
from torchrec_asv.diff.summary import Diff
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

LAB, AT_IMPORT = "torchrec/lab.py", "torchrec/at_import.py"
# A line that ends in "#+" is only on the head.
SOURCE = """\
import time

import torch

kept = []


def work():
    return sum(range(20_000))


def with_operator():
    torch.ones(200_000).sort()  #+
    return work()


def with_sleep():
    time.sleep(0.003)  #+
    return work()


def in_thread():
    [0] * 2_000_000 == [0] * 2_000_000  #+
    return work()


def in_rank(rank):
    rank and sum(range(2_000_000))  #+
    return work()


def calling_more():
    work(), work(), work()  #+
    return work()


def with_faults():
    torch.empty(10_000_000)[::1024].zero_()  #+
    return work()


def holding():
    first = torch.ones(2048, 1024, dtype=torch.float64)
    held = first  #+
    del first
    return torch.ones(4096, 1024)


def leaking():
    kept.append(torch.ones(64, 64))  #+
    return None
"""
BENCHMARKS = """\
from concurrent.futures import ThreadPoolExecutor

from ._ranks import Ranks


def in_rank(rank):
    from torchrec import lab

    lab.in_rank(rank)


class Lab:
    def setup(self):
        from torchrec import lab

        self.lab = lab

    def time_operator(self):
        self.lab.with_operator()

    def time_sleep(self):
        self.lab.with_sleep()

    def time_calls(self):
        self.lab.calling_more()

    def time_faults(self):
        self.lab.with_faults()

    def peakmem_held(self):
        return self.lab.holding()

    def time_inline(self):
        self.lab.in_thread()

    def time_thread(self):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.lab.in_thread).result()


class Leak:
    setup = Lab.setup

    def time_leak(self):
        self.lab.leaking()


def timeraw_import():
    path = "import os, sys; sys.path.append(os.environ['ASV_BUILD_DIR'] + '/torchrec')"
    return "import at_import", path


class Two:
    all_cores, counts = True, False

    def setup(self):
        from torchrec import lab

        self.ranks = Ranks(2, int)

    def teardown(self):
        self.ranks.close()

    def time_rank(self):
        self.ranks.call(in_rank)
"""


def planted(function):
    """The number and the text of that function's first line."""
    lines = SOURCE.splitlines()
    start = next(n for n, text in enumerate(lines) if text.startswith(f"def {function}("))
    return start + 2, lines[start + 1].strip()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    clone = Clone(folder / "clone", files={"torchrec/__init__.py": ""})
    clone.write(LAB, "".join(line for line in SOURCE.splitlines(True) if "#+" not in line))
    clone.write(AT_IMPORT, "sum(range(100_000))\n")
    clone.commit("Base")
    clone.write(LAB, SOURCE)
    clone.append(AT_IMPORT, "sum(range(1_000_000))\n")
    clone.commit("Head")
    benchmarks = {"lab.py": BENCHMARKS}
    return made_up_workspace(
        folder / "workspace", clone, benchmarks, precision=20, lanes=1, reference_jobs=False
    )


@pytest.fixture(scope="module")
def found(workspace):
    place = find_workspace(workspace)
    sides = place.target("HEAD~1"), place.target("HEAD")
    with open_bench(place, sides) as bench:
        pair, cases = bench.pair(*sides), bench.select([r"^lab\."], kernels=False)
        comparisons = list(pair.compare([c for c in cases if c.decides], Rule(0.3), Policy.ONCE))
        explainer = bench.explainer(*sides, 0.3)
        explainer.explain([c for c in comparisons if "inline" not in c.case.name])
    return Diff("base", "head", 30, comparisons=comparisons)


@pytest.fixture
def cases(found, capsys):
    print_diff_json(found)
    return {c["name"].split("_", 1)[1]: c for c in json.loads(capsys.readouterr().out)["cases"]}


@pytest.mark.parametrize(
    ("case", "function", "kind", "name"),
    [
        ("operator", "with_operator", "operator", "aten::sort"),
        ("sleep", "with_sleep", "waiting", "waiting"),
        ("calls", "calling_more", "function", "calling_more"),
        ("rank", "in_rank", "function", "in_rank"),
    ],
)
def test_the_new_line_is_first_and_the_causes_add_up(cases, case, function, kind, name):
    item = cases[case]
    first = item["causes"][0]
    assert (first["kind"], first["name"]) == (kind, name)
    line = first["lines"][0]
    assert (line["file"], line["line"], line["text"]) == (LAB, *planted(function))
    assert line["seconds"][0] == 0 < line["seconds"][1]
    explained = sum(cause["seconds"][1] - cause["seconds"][0] for cause in item["causes"])
    assert explained + item["unexplained"] == pytest.approx(item["head"] - item["base"])


def test_work_in_a_thread_comes_before_the_wait_for_it(cases):
    item = cases["thread"]
    line = item["causes"][0]["lines"][0]
    assert line["line"] == planted("in_thread")[0]
    # Were the other side's turns on the core counted as waiting, this would be under half.
    # A rival for the core stretches a call that waits for a thread, and not the same work inline.
    gains = (case["head"] - case["base"] for case in (item, cases["inline"]))
    assert line["seconds"][1] > 0.5 * min(gains)


def test_page_faults_have_a_row(cases):
    (cause,) = (cause for cause in cases["faults"]["causes"] if cause["kind"] == "page_faults")
    assert cause["lines"][0]["line"] == planted("with_faults")[0]


def test_an_import_is_explained(cases):
    line = cases["import"]["causes"][0]["lines"][0]
    assert (line["file"], line["line"]) == (AT_IMPORT, 2)


@pytest.mark.parametrize(
    ("case", "function", "size", "shape", "dtype"),
    [
        ("held", "holding", 2**24, [2048, 1024], "float64"),
        ("leak", "leaking", 2**14, [64, 64], "float32"),
    ],
)
def test_memory_is_explained_by_its_tensors(cases, case, function, size, shape, dtype):
    (cause,) = (cause for cause in cases[case]["causes"] if cause["kind"] == "tensors")
    assert (cause["lines"][0]["line"], cause["lines"][0]["bytes"]) == (
        planted(function)[0],
        [0, size],
    )
    assert [(t["shape"], t["dtype"], t["bytes"]) for t in cause["tensors"]] == [
        (shape, dtype, size)
    ]


def test_markdown_shows_the_line_under_its_cause(found):
    number, text = planted("with_sleep")
    assert f" in waiting`\n  - `+ {text}  # {LAB}:{number}, +" in as_markdown(found)


def test_explain_says_what_a_change_costs_in_a_whole_job(tmp_path):
    clone = Clone(tmp_path / "clone")
    first_line = "        self._keys: List[str] = keys\n        self._values: torch.Tensor"
    clone.replace(JAGGED, first_line, f"        torch.ones(100_000).sort()\n{first_line}")
    clone.commit("Sort in the constructor")
    workspace = make_workspace(tmp_path / "workspace", clone.path)
    page, jobs = tmp_path / "why.html", WHOLE_RUNS | {"TORCHREC_ASV_REFERENCE_JOBS": "true"}
    patterns = "-b", "Construction.time_constructor", "-b", "Scripted.time_constructor"
    done = cli("explain", "HEAD~1", "HEAD", *patterns, "-o", page, cwd=workspace, env=jobs)
    assert re.search(r" MB in aten::sort \(operator\), calls 0 -> 1\n +\+ torch.ones", done.stdout)
    for text in (done.stdout, page.read_text()):
        assert re.search(r"slower, [\d.]+x \([\d.]+x to [\d.]+x\)", text)
        assert re.search(r"\+[\d.]+% of a DLRM training step \(an estimate", text)
    assert "TorchScript&#39;s interpreter" in page.read_text()
