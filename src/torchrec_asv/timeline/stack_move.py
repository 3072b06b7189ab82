"""Moving a workspace to another stack."""

from collections.abc import Sequence

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.timeline.recorder import announce, open_recorder
from torchrec_asv.timeline.run import measure_missing
from torchrec_asv.workspace.config import config_in
from torchrec_asv.workspace.scaffold import config_with_stack
from torchrec_asv.workspace.workspace import Workspace


def move_to_stack(workspace: Workspace, overlap: int, patterns: Sequence[str]) -> None:
    """Measures the last commits on the stack of the settings, and then writes it to their file."""
    name = workspace.stack().name
    path = config_in(workspace.root)
    changed = config_with_stack(path.read_text(encoding="utf-8-sig"), name)
    # Not those that had outgrown the old stack, which would overlap with nothing.
    history = workspace.load_history()
    measured = sorted({position for series in history.series for position in series.valued})
    commits = [history.commits[position] for position in measured[-overlap:] or [-1]]
    announce(workspace, commits)
    with open_recorder(workspace) as recorder:
        cases = recorder.select(patterns)
        measure_missing(recorder, [(commit, cases) for commit in commits])
        readings = [r for commit in commits for r in recorder.stored(commit, cases).values()]
        if all(reading.status != "ok" for reading in readings):
            raise UserError(
                f"Nothing runs on stack {name}, so it is not used: {readings[0].reason}"
            )
        write_atomically(path, changed.encode())
    say(f"The workspace now uses stack {workspace.stack()}. `asv publish` shows both epochs.")
