"""Noting which instructions of a piece of code run, each only the first time.

Lines would not do: `slow() if flag else 0`, and a lambda that is never called, share theirs with
code that does run.
"""

import dis
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any

# Where an instruction comes from: its first line and column, and its last.
Span = tuple[int, int, int, int]

_READS_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME"}
# A string may be on its way to `getattr`.
_READS_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "LOAD_CONST"}


def words_in(code: CodeType) -> set[str]:
    """Gives the names and strings that the code could read a value by."""
    return {*code.co_names, *(item for item in code.co_consts if isinstance(item, str))}


def name_read_by(instruction: dis.Instruction) -> str:
    is_read = instruction.opname in _READS_GLOBAL or instruction.opname in _READS_ATTRIBUTE
    return instruction.argval if is_read and isinstance(instruction.argval, str) else ""


def module_read_by(instruction: dis.Instruction, frame: FrameType) -> dict[str, Any] | None:
    """Gives the names of the module that `x` or `a.b.x` reads from, where the code shows it."""
    earlier = [i for i in _instructions(frame.f_code) if i.offset <= instruction.offset]
    path = []
    while earlier[-1].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        path.append(earlier.pop().argval)
    if earlier[-1].opname not in _READS_GLOBAL:
        return None
    names = frame.f_globals
    for name in [earlier[-1].argval, *reversed(path)][:-1]:
        if not issubclass(type(module := names.get(name)), ModuleType):
            return None
        names = vars(module)
    return names


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]


def span_of(instruction: dis.Instruction) -> Span:
    assert instruction.positions
    first, last, start, end = (number or 0 for number in instruction.positions)
    return first, start, last, end


class InstructionWatch:
    """Calls `note` for each wanted instruction. A line that has none left runs at full speed."""

    def __init__(
        self,
        code: CodeType,
        is_wanted: Callable[[dis.Instruction], bool],
        note: Callable[[dis.Instruction, FrameType], None],
    ) -> None:
        self._note = note
        self._waiting: dict[int, dict[int, dis.Instruction]] = {}
        start = None
        for instruction in dis.get_instructions(code):
            # Python reports an instruction with a prefix at the prefix.
            start = instruction.offset if start is None else start
            if instruction.opname != "EXTENDED_ARG":
                if is_wanted(instruction) and (line := span_of(instruction)[0]):
                    self._waiting.setdefault(line, {})[start] = instruction
                start = None

    def see(self, frame: FrameType, event: str) -> None:
        waiting = self._waiting.get(frame.f_lineno)
        if event != "opcode":
            frame.f_trace_opcodes = bool(waiting)
        elif waiting and (instruction := waiting.pop(frame.f_lasti, None)):
            self._note(instruction, frame)
