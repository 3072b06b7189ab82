"""What keeps edited lines from running: a GPU, or a switch."""

import textwrap

import pytest

from torchrec_asv.code.edited import edits_in
from torchrec_asv.code.guards import guards_of, needs_gpu, text_behind


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("work(§)", False),
        ("if x.is_cuda:\n    work(§)", True),
        ("if x.is_cuda:\n    pass\nelse:\n    work(§)", False),
        ("if x.device.type == 'cuda' and y:\n    work(§)", True),
        ("if x.is_cuda or y:\n    work(§)", False),
        ("if y or not x.is_cuda:\n    return x\nwork(§)", True),
        ("if y and not x.is_cuda:\n    return x\nwork(§)", False),
        ("if x.is_cuda:\n    work(§)\nrest(§)", False),
        ("torch.cuda.current_stream().synchronize()\nwork(§)", True),
        ("if y:\n    torch.cuda.synchronize()\nwork(§)", False),
        ("has = torch.cuda.is_available()\nwork(§)", False),
    ],
)
def test_an_edit_needs_a_gpu_only_if_no_path_leads_around_it(body, expected):
    text = f"def f(x, y):\n{textwrap.indent(body, '    ')}\n"
    before, after = (text.replace("§", number).encode() for number in "12")
    (edit,) = edits_in("torchrec/a.py", before, after)
    assert needs_gpu(after, edit) == expected


def test_a_condition_is_followed_to_its_variable_through_attributes_and_imports():
    files = {
        "torchrec/flags.py": b"ON = getenv('A', '0')\nOFF = getenv('B')\ndef is_on(): return ON",
        "torchrec/a.py": b"""\
from torchrec.flags import is_on
class A:
    def __init__(self):
        self.checks = is_on()
    def f(self):
        if not self.checks:
            return
        check()
""",
    }
    text = text_behind(files.get, "torchrec/a.py", guards_of(files["torchrec/a.py"], 8))
    assert "'A'" in text and "'B'" not in text
