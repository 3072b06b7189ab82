"""The files of a target, read without unpacking them."""

from functools import cache

from torchrec_asv.code.edited import edits_in, is_code
from torchrec_asv.code.fingerprint import Fingerprint, executed_code
from torchrec_asv.code.outline import outline
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.edit_records import Edit
from torchrec_asv.project import Project
from torchrec_asv.reach.trace_records import Trace
from torchrec_asv.sources.source import Source
from torchrec_asv.worker.instruments.places import Place


class Tree:
    """A source's files. `key` is the same for a commit and a folder that hold the same code."""

    def __init__(self, source: Source, project: Project) -> None:
        self._project, archive = project, source.open()
        self.is_own = bool(source.own)
        self.folders = source.own.folders if source.own else ()
        self._stamps = {
            item.filename: (item.CRC, item.file_size)
            for item in archive.infolist()
            if (self.is_own or project.has_file(item.filename)) and not item.is_dir()
        }
        self.paths = self._stamps.keys()
        self.key = digest(sorted(item for item in self._stamps.items() if is_code(item[0])))
        self.read = cache(lambda path: archive.read(path) if path in self._stamps else None)
        self._executed: dict[frozenset[Place], Fingerprint] = {}

    def executed(self, places: frozenset[Place]) -> Fingerprint:
        if places not in self._executed:
            self._executed[places] = executed_code(self.read, places, self._project, self.folders)
        return self._executed[places]

    def code_of(self, trace: Trace) -> str:
        """Hashes what the traced code means here, with the methods and files that it could use."""
        used = self.executed(trace.places)
        methods = [
            (path, name, method)
            for path in sorted(used.files)
            for name, versions in outline(self.read(path) or b"").classes.items()
            if name in trace.mentions
            for found in versions
            for method in found.methods
            if method in trace.mentions
        ]
        others = [self._stamps.get(path) for path in sorted(trace.loaded) if path[-3:] != ".py"]
        return digest(used.digest, methods, others)

    def edits_to(self, head: "Tree") -> list[Edit]:
        paths = sorted({path for path, _ in self._stamps.items() ^ head._stamps.items()})
        code = filter(is_code, paths)
        return [e for path in code for e in edits_in(path, self.read(path), head.read(path))]
