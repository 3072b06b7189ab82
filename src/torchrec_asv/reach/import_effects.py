"""What a change does on import: which edits run there, and the state that each leaves behind."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torchrec_asv.code.edited import is_library
from torchrec_asv.code.fingerprint import names_behind
from torchrec_asv.code.outline import outline
from torchrec_asv.core.edit_records import Edit
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.reach.trace_records import Trace
from torchrec_asv.reach.traces import Imports, Traces
from torchrec_asv.worker.instruments.instruction_watch import Span
from torchrec_asv.worker.instruments.places import LAMBDA, MODULE, Place

# The statements of an edit that ran, each with its side.
Ran = frozenset[tuple[int, Span]]

# A value that calls only these sets no state on its way.
_ONLY_BUILD = {
    *("bool", "dict", "float", "frozenset", "int", "len", "list", "range", "set", "str", "tuple"),
    *("auto", "field", "get", "getenv", "getLogger", "lower", "namedtuple", "NewType", "TypeVar"),
}


@dataclass
class ImportEffects:
    """What the edits do on import. A value is named by its file, and `NAME` or `Class.name`."""

    # The edits that run on import.
    ran: dict[Edit, Ran] = field(default_factory=dict)
    # The values that differ after the import, and those of them that each edit has made.
    changed: set[Place] = field(default_factory=set)
    left_by: dict[Edit, set[Place]] = field(default_factory=dict)
    # Values that any of several edits may have made, and those edits.
    unexplained: set[Place] = field(default_factory=set)
    suspects: Collection[Edit] = ()
    # The files that the head loads, and those that only the base can import.
    loaded: frozenset[str] = frozenset()
    broken: frozenset[str] = frozenset()
    # The files that a cached trace may load without knowing, and whether a new one sets state.
    untraced: frozenset[str] = frozenset()
    loads_an_actor: bool = False

    def carriers(self, edit: Edit) -> set[Place]:
        """Gives the values through which a call can feel the edit."""
        left = self.left_by.get(edit, set())
        return left | {_as_read(edit.place)} if edit.kind in ("value", "class") else left

    @cached_property
    def acting(self) -> list[Edit]:
        """The edits that do more than define a name. They may set any state, also torch's."""
        return [edit for edit in self.ran if edit.kind in ("module", "function", "file")]

    def may_be_felt_by(self, trace: Trace) -> bool:
        calling = (e for e in self.ran if e.kind == "value" and not e.calls <= _ONLY_BUILD)
        files = {edit.file for edit in (*self.acting, *calling)}
        return self.loads_an_actor or not files.isdisjoint(trace.loaded | self.untraced)


def places_of(edit: Edit) -> set[Place]:
    """Gives the places in which the edit's statements run."""
    return {edit.place} if edit.kind == "function" else {(edit.file, MODULE), (edit.file, LAMBDA)}


def statements_run(edit: Edit, trace: Trace, side: int) -> Ran | None:
    """Gives the statements of an edit that the trace ran, or None if it did not run the edit.

    An edit without statements needs only be entered.
    """
    watched = [trace.by_place[place] for place in places_of(edit) if place in trace.by_place]
    if not (watched and edit.work):
        return frozenset() if watched else None
    own = (span for at, span in edit.work if at == side)
    return frozenset((side, span) for span in own if any(w.ran(span) for w in watched)) or None


def import_effects(
    base: Traces, head: Traces, imports: Imports, edits: Sequence[Edit]
) -> ImportEffects:
    """Compares both sides' `imports`, which have the files that any case loads on the base."""
    loaded = set(imports.files)
    if not (edits := [edit for edit in edits if is_library(edit.file, loaded)]):
        return ImportEffects()
    known = base.on_import(imports)
    near = [e for e in edits if e.file in {*loaded, *known.loaded} or not e.file.endswith(".py")]
    watched = frozenset().union(*map(places_of, near))
    if all(map(is_inside_a_function, near)) and watched.isdisjoint(known.timed):
        if base.conditions == head.conditions:
            head.keep_import(imports, known)
        return ImportEffects()
    watched = watched.union(*map(places_of, edits))
    jobs = [side.start_import(imports, watched) for side in (base, head)]
    before, after = (job.result() for job in jobs)
    head.keep_import(imports, after)
    effects = ImportEffects(loaded=before.loaded | after.loaded)
    effects.untraced = effects.loaded.difference(loaded)
    newcomers = (file for file in after.loaded - before.loaded if file.endswith(".py"))
    effects.loads_an_actor = any(outline(head.tree.read(file) or b"").effects for file in newcomers)
    effects.broken = frozenset(before.state.keys() - after.state.keys())
    for edit in edits:
        runs = [statements_run(edit, trace, side) for side, trace in enumerate((before, after))]
        if runs != [None, None] or (edit.kind == "file" and edit.file in effects.loaded):
            effects.ran[edit] = frozenset().union(*filter(None, runs))
    trees = base.tree, head.tree
    effects.changed = _changed((before, after), trees, edits)
    effects.left_by = _made_by_name(effects, trees)
    if rest := effects.changed.difference(*effects.left_by.values()):
        # A random number or a reading of the clock differs with no edit at all.
        again = base.start_import(imports, frozenset()).result()
        noise = rest & _changed((before, again), trees, ())
        effects.changed -= noise
        effects.unexplained, effects.suspects = rest - noise, effects.acting or list(effects.ran)
    return effects


def is_inside_a_function(edit: Edit) -> bool:
    """Says whether only a body is edited. An import settles all else about a function."""
    is_below_the_head = all(statement.span[0] > edit.line for statement in edit.statements[1])
    return edit.kind == "function" and edit.is_on_both_sides and is_below_the_head


def _changed(traces: Sequence[Trace], trees: Sequence[Tree], edits: Sequence[Edit]) -> set[Place]:
    """Finds the values that differ after two imports.

    It leaves out edited functions, and names that an import statement merely brings or drops.
    """
    before, after = (trace.state for trace in traces)
    differing = {
        (file, name)
        for file in before.keys() & after.keys()
        for name, _ in before[file].items() ^ after[file].items()
    }

    def is_only_imported(file: str, name: str) -> bool:
        is_old, is_new = name in before[file], name in after[file]
        source = (trees[1] if is_new else trees[0]).read(file)
        return is_old != is_new and name in outline(source or b"").imports

    differing -= {edit.place for edit in edits if edit.kind == "function"}
    return {_as_read(place) for place in differing if not is_only_imported(*place)}


def _as_read(place: Place) -> Place:
    """Replaces a special member with its class, since Python uses it wherever that is used."""
    owner, _, member = place[1].rpartition(".")
    return (place[0], owner) if owner and member.startswith("__") else place


def _made_by_name(effects: ImportEffects, trees: tuple[Tree, Tree]) -> dict[Edit, set[Place]]:
    """Credits each value to the edits that its definition names, but no fellow attribute."""
    by_name = defaultdict(list)
    for edit in effects.ran:
        by_name[edit.file, edit.name.partition(".")[0]].append(edit)
    left_by = defaultdict(set)
    for place in effects.changed:
        names = {name for tree in trees for name in names_behind(tree.read, place, tree.folders)}
        named = [edit for name in names for edit in by_name.get(name, ())]
        for edit in named:
            is_sibling = edit.kind == "value" and _owner(edit.place) == _owner(place) != ""
            if edit.place == place or not is_sibling:
                left_by[edit].add(place)
    return dict(left_by)


def _owner(place: Place) -> str:
    return place[1].rpartition(".")[0]
