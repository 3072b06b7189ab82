"""Whether all of a clone is under test or only its TorchRec, and on which release it then runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from torchrec_asv.core.errors import UserError
from torchrec_asv.pool.targets import Target
from torchrec_asv.sources.own_code import OwnCode
from torchrec_asv.sources.pins import release_for
from torchrec_asv.sources.releases import find_release
from torchrec_asv.sources.repository import Repository
from torchrec_asv.suite.scripts import Script


def own_code_in(
    clone: Repository,
    scripts: Sequence[Script],
    pythonpath: Sequence[Path],
    workspace: Path | None,
    left_out: Iterable[Path],
) -> OwnCode | None:
    """Gives the clone's own code, unless it is TorchRec and nothing else that it tracks is run.

    What lies in the `workspace` of a fork belongs to its benchmarks.
    """

    def inside(paths: Iterable[Path]) -> list[str]:
        below = (path for path in map(Path.resolve, paths) if path.is_relative_to(clone.path))
        return [str(path.relative_to(clone.path)) for path in below]

    if not clone.find("HEAD"):
        return None  # Git distrusts it, so it is only a folder.
    if clone.package_at("HEAD"):
        run = [*pythonpath, *(file for s in scripts for file in s.files(pythonpath, clone.project))]
        if workspace and clone.path in workspace.parents:
            run = [path for path in run if not path.is_relative_to(workspace)]
        names = [f":(literal){name}" for name in inside(run)]
        if not (names and clone.text("ls-tree", "HEAD", "--", *names)):
            return None
    return OwnCode(
        clone,
        folders=[folder for folder in inside(pythonpath) if folder != "."],
        left_out=[folder for folder in inside(left_out) if folder != "."],
        scripts={name: script.source for script in scripts for name in inside([script.path])},
    )


def on_its_release(target: Target, setting: str) -> Target:
    """Holds TorchRec at the setting's release, or else at the target's pin, or at the stack's."""
    own = target.source.own
    if not target.held_release or not own:
        return target
    if setting:
        release = find_release(setting.removeprefix("pypi:")).version
    elif not (release := release_for(own.demands, target.stack.torchrec) or ""):
        release = own.demands[0]
        refusal = (
            f"it asks for torchrec{release}, which is no known release. Name one with --torchrec"
        )
        target = replace(target, source=replace(target.source, refusal=refusal))
    return replace(target, stack=structs.replace(target.stack, torchrec=release))


def nothing_to_measure() -> UserError:
    return UserError(
        "This repository has no script and no benchmark to measure. Name a function that does one "
        'step, on the command line or under "torchrec_asv" in asv.conf.json:\n'
        "  --script train.py:step\n"
        '  "scripts": ["train.py:step"]'
    )
