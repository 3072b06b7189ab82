"""Which of TorchRec's functions a case runs."""

import sys
from types import FrameType

import torch

from .subject import Subject


def trace(suite: str, name: str, params: list[str], tree: str) -> list[tuple[str, str]]:
    """File and qualified name of each. A skipped or failing case reaches what it ran so far."""
    seen = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        seen.add(frame.f_code)

    # Scripted code then runs as Python, where the hook can see it.
    torch.jit._state.disable()
    subject = Subject(suite, name, params)
    sys.settrace(note)
    try:
        subject.set_up()
        subject.call()
    except Exception:
        pass
    finally:
        sys.settrace(None)
        subject.tear_down()
    ours = (code for code in seen if code.co_filename.startswith(f"{tree}/"))
    return sorted({(code.co_filename[len(tree) + 1 :], code.co_qualname) for code in ours})
