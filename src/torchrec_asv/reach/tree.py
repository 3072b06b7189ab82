"""The files of a target, read without unpacking them."""

from functools import cache

from torchrec_asv.core.cache import digest
from torchrec_asv.core.edits import Edit
from torchrec_asv.history.source import Source
from torchrec_asv.reach.edited import edits_in, is_code


class Tree:
    """A source's files.

    `key` is the same for a commit and for a folder that hold the same code.
    """

    def __init__(self, source: Source) -> None:
        archive = source.open()
        self._stamps = {
            item.filename: (item.CRC, item.file_size)
            for item in archive.infolist()
            if item.filename.startswith("torchrec/") and not item.is_dir()
        }
        self.key = digest(sorted(item for item in self._stamps.items() if is_code(item[0])))
        self.read = cache(lambda path: archive.read(path) if path in self._stamps else None)

    def edits_to(self, head: "Tree") -> list[Edit]:
        paths = sorted({path for path, _ in self._stamps.items() ^ head._stamps.items()})
        code = filter(is_code, paths)
        return [e for path in code for e in edits_in(path, self.read(path), head.read(path))]
