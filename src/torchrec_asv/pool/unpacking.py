"""Putting a target's files where its workers can run them."""

import os
from collections.abc import Iterable
from pathlib import Path

from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.worker.runtime.side import Side


def unpack(target: Target, tree: Path) -> None:
    target.source.open().extractall(tree)
    if own := target.source.own:
        _link(own.linked, Path(own.top), tree)


def side_of(target: Target, tree: Path, lane: Path) -> Side:
    """Says where a worker finds the target. A release that it holds still goes into `lane`."""
    if not (own := target.source.own):
        return Side(str(tree), [str(tree)], arguments=target.arguments)
    folders = [str(tree / folder) for folder in own.folders if (tree / folder).is_dir()]
    release = ""
    if version := target.held_release:
        if version not in RELEASES:
            raise CaseError("failed", target.source.refusal)
        # By this folder's name, it counts as installed, and its lines as nobody's.
        release = str(lane / f"release-{version}" / "site-packages")
        if not os.path.exists(release):
            RELEASES[version].source.open().extractall(release)
    return Side(str(tree), folders, release, own.top, target.arguments)


def _link(names: Iterable[str], top: Path, tree: Path) -> None:
    """Shows the working tree's data in the tree. What the tree has itself stays."""
    for name in names:
        real, place = top / name, tree / name
        if name.endswith((".py", "__pycache__")) or place.is_symlink():
            continue
        if place.is_dir() and real.is_dir():
            _link(os.listdir(real), real, place)
        elif not (place.exists() or any(map(Path.is_file, place.parents))):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(real)
