"""The counts that a GPU cluster would feel, by the line that makes them, in ranks too."""

import linecache
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from traceback import walk_stack
from typing import Any

from torch._dynamo import convert_frame, utils

from torchrec_asv.worker.cases.subject import current
from torchrec_asv.worker.instruments.exchanges import watch_collectives, watch_reads
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.shared_log import SharedLog, run_in_new_interpreters

# A file, a function in it and a line.
_Place = tuple[str, str, int]

_IN_A_NEW_INTERPRETER = """\
from torchrec_asv.worker.instruments import cluster_counts

cluster_counts.Tally({folder!a}).watch()
"""


def count(fresh: bool) -> list[dict[str, Any]]:
    """The fields of each `CountSite` of the call that is timed."""
    subject = current()
    with roots.temporary_folder() as folder:
        tally = Tally(folder)
        if subject.attribute("all_cores"):
            program = roots.as_program() + _IN_A_NEW_INTERPRETER.format(folder=folder)
            run_in_new_interpreters(Path(folder), program)
        tally.watch()
        subject.set_up()
        if not fresh:
            subject.call()
        tally.log.page[0] = True
        subject.call()
        tally.log.page[0] = False
        return list(tally.sites())


class Tally:
    """Reads and collectives are noted while the phase is on, and compilations all the time."""

    def __init__(self, folder: str) -> None:
        self.log = SharedLog(folder)
        self._compiled: Counter[tuple[str, _Place]] = Counter()

    def watch(self) -> None:
        watch_reads(self._note)
        watch_collectives(self._note)
        compile_frame = convert_frame._compile

        def noting(*arguments: Any, **keywords: Any) -> Any:
            try:
                return compile_frame(*arguments, **keywords)
            finally:
                self._note_compiled()

        convert_frame._compile = noting
        self._note_compiled()

    def sites(self) -> Iterator[dict[str, Any]]:
        totals: Counter[tuple[str, str, str, int]] = Counter()
        for (name, amount, file, function, line), times in self.log.rows():
            totals[name, file, function, line] += amount * times
        for (name, file, function, line), amount in sorted((+totals).items()):
            shown = roots.relative(file) or os.path.basename(file)
            text = linecache.getline(file, line).strip()
            place = {"file": shown, "function": function, "line": line}
            yield {"count": name, "amount": amount, "text": text, **place}

    def _note(self, name: str, amount: int) -> None:
        if self.log.page[0]:
            frames = walk_stack(sys._getframe())
            stack = ((f.f_code.co_filename, f.f_code.co_qualname, line) for f, line in frames)
            self.log.append(name, amount, *self._to_blame(stack))

    def _note_compiled(self) -> None:
        """What has changed in dynamo's own records, which `torch.compiler.reset` clears."""
        now: Counter[tuple[str, _Place]] = Counter()
        seen = set()
        for key, original in list(utils.orig_code_map.values.items()):
            place = original.co_filename, original.co_qualname, original.co_firstlineno
            names = utils.orig_code_map.refs[key]().co_names
            now["graphs", place] += any(name.startswith("__compiled_fn") for name in names)
            now["recompiles", place] += id(original) in seen
            seen.add(id(original))
        for reason in utils.graph_break_reasons:
            stack = ((f.filename, f.name, f.lineno) for f in reversed(reason.user_stack))
            now["graph_breaks", self._to_blame(stack)] += 1
        for name, place in now.keys() | self._compiled.keys():
            if gained := now[name, place] - self._compiled[name, place]:
                self.log.append(name, gained, *place)
        self._compiled = now

    def _to_blame(self, innermost_first: Iterable[_Place]) -> _Place:
        """The innermost line of TorchRec, or else of the user's code, or else of the suite."""
        ranked = [(roots.rank_of(place[0]), place) for place in innermost_first]
        ours = [((rank != 0, rank == 1), place) for rank, place in ranked if rank is not None]
        return min(ours, key=lambda item: item[0])[1] if ours else ("", "", 0)
