"""A history's culprits, with the workspace's accepted slowdowns applied."""

from torchrec_asv.accept.entries import ACCEPTED_FILE
from torchrec_asv.accept.toml_file import warn_of_cases
from torchrec_asv.core.console import warn_once
from torchrec_asv.findings.culprits import Culprit, find_culprits
from torchrec_asv.results.series import History
from torchrec_asv.workspace.workspace import Workspace


def reviewed_culprits(workspace: Workspace, history: History) -> list[Culprit]:
    """Finds the culprits, and warns of each entry that does not accept what it seems to."""
    culprits = find_culprits(history, workspace.threshold, workspace.accepted)
    benchmarks = {series.case.benchmark.name: series.case.benchmark for series in history.series}
    warn_of_cases(workspace.accepted, list(benchmarks.values()), "that has results")
    for culprit in culprits:
        for effect in culprit.effects:
            if effect.exceeded:
                warn_once(
                    f"{effect.change.name} stays open at {culprit.commit.label}: {ACCEPTED_FILE} "
                    f"accepts it only up to {effect.exceeded.bound}. To accept it as it is, run "
                    f"`{effect.accept_command}`."
                )
    return culprits
