"""How close one case comes to each edit."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from torchrec_asv.core.edit_records import Edit
from torchrec_asv.reach.import_effects import ImportEffects, Ran, statements_run
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.reach.trace_records import Trace
from torchrec_asv.worker.instruments.places import ANYWHERE, LAMBDA, MODULE, Place
from torchrec_asv.worker.instruments.state import ENVIRONMENT


class Depth(IntEnum):
    # It times the import, and the edit leaves state behind for others to read.
    IMPORT = 1
    SETUP = 2
    ENTERED = 3
    RUN = 4


class Contact(NamedTuple):
    """How a case meets an edit. `share` is the part of its time in the edited function."""

    depth: Depth
    share: float = 0
    ran: Ran = frozenset()

    def joined(self, other: "Contact") -> "Contact":
        return Contact(*max(self[:2], other[:2]), self.ran | other.ran)


class Approach:
    """One case on one side, which is 0 for the base."""

    def __init__(self, trace: Trace, side: int, tree: Tree, effects: ImportEffects) -> None:
        self._trace = trace
        self._side = side
        self._tree = tree
        self._effects = effects

    def contacts(self, edits: Sequence[Edit]) -> dict[Edit, Contact]:
        found = {}
        for edit in edits:
            if edit.file in self._trace.loaded:
                ways = self._by_running(edit), self._by_reading(edit), self._by_importing(edit)
                if contact := max(filter(None, ways), default=self._by_naming(edit)):
                    found[edit] = contact
        return found

    def reading(self, value: Place) -> Depth | None:
        """Says when the case reads a value that an import left, or calls it, if it does."""
        trace, (file, name) = self._trace, value
        if file == ENVIRONMENT:
            return Depth.RUN if name in trace.variables else None
        owner, _, member = name.rpartition(".")
        is_named = not owner or (file, owner) in trace.names
        if file not in trace.loaded or not (is_named or owner in trace.mentions):
            return None
        ways = {value, (ANYWHERE, member)}
        if value in self._entered[0]:
            return Depth.RUN
        if not ways.isdisjoint(trace.reads):
            # Another class may have an attribute of that name.
            return Depth.RUN if is_named else Depth.ENTERED
        is_read = value in self._entered[1] or not ways.isdisjoint(trace.earlier_reads)
        return Depth.SETUP if is_read else None

    def _by_running(self, edit: Edit) -> Contact | None:
        place = edit.place if edit.kind == "function" else (edit.file, LAMBDA)
        if not (watched := self._trace.by_place.get(place)):
            return None
        ran = statements_run(edit, self._trace, self._side)
        if edit.kind != "function":
            return Contact(Depth.RUN, watched.share, ran) if ran else None
        return Contact(
            Depth.ENTERED if ran is None else Depth.RUN, watched.share, ran or frozenset()
        )

    def _by_reading(self, edit: Edit) -> Contact | None:
        effects = self._effects
        depths = list(map(self.reading, effects.carriers(edit)))
        if edit in effects.suspects and effects.unexplained:
            others = list(map(self.reading, effects.unexplained))
            # Of several edits, it is not known which made what, so a case must read it all.
            if len(effects.suspects) > 1 and set(others) != {Depth.RUN}:
                others = [depth and min(depth, Depth.ENTERED) for depth in others]
            depths += others
        if not (depth := max(filter(None, depths), default=None)):
            return None
        if edit not in effects.ran:
            return Contact(min(depth, Depth.ENTERED))
        return Contact(depth, ran=effects.ran[edit])

    def _by_importing(self, edit: Edit) -> Contact | None:
        effects = self._effects
        if edit not in effects.ran or not self._is_in_the_timed_import(edit):
            return None
        is_suspect = effects.unexplained and edit in effects.suspects
        is_felt_later = is_suspect or edit in effects.left_by or edit.kind == "class"
        return Contact(Depth.IMPORT if is_felt_later else Depth.RUN, ran=effects.ran[edit])

    def _is_in_the_timed_import(self, edit: Edit) -> bool:
        """Says whether the case times an import that runs the edit. A constant or class is free."""
        if edit.kind == "function":
            return edit.place in self._trace.timed and edit.place not in self._trace.by_place
        if edit.kind == "file" and not edit.file.endswith(".py"):
            return any(name == MODULE for _, name in self._trace.timed)
        is_loaded = (edit.file, MODULE) in self._trace.timed
        return is_loaded and (edit.name == MODULE or _top_of(edit) in self._timed_names)

    def _by_naming(self, edit: Edit) -> Contact | None:
        """Finds an edit that running code names, but that no timed call was seen to use."""
        trace = self._trace
        if edit.kind == "function":
            is_named = edit.place in trace.places or edit.place in trace.names
            return Contact(Depth.SETUP) if is_named else None
        if _top_of(edit) not in trace.names:
            return Contact(Depth.SETUP) if edit.kind == "file" else None
        return Contact(Depth.ENTERED if _top_of(edit) in self._timed_names else Depth.SETUP)

    @cached_property
    def _timed_names(self) -> frozenset[Place]:
        return self._tree.executed(self._trace.timed).names

    @cached_property
    def _entered(self) -> list[set[Place]]:
        """The functions with their classes: those of the timed calls, and then those of `setup`."""
        return [
            {(file, part) for file, name in places for part in (name, name.rpartition(".")[0])}
            for places in (self._trace.timed, self._trace.setup)
        ]


def contacts_in(
    traces: Sequence[Trace],
    trees: Sequence[Tree],
    edits: Sequence[Edit],
    effects: ImportEffects | None = None,
) -> dict[Edit, Contact]:
    """Says how a case meets each edit, from its traces on the base and on the head."""
    met: dict[Edit, Contact] = {}
    for side, (trace, tree) in enumerate(zip(traces, trees, strict=True)):
        approach = Approach(trace, side, tree, effects or ImportEffects())
        for edit, contact in approach.contacts(edits).items():
            met[edit] = contact.joined(met.get(edit, contact))
    return met


def _top_of(edit: Edit) -> Place:
    return edit.file, edit.name.partition(".")[0]
