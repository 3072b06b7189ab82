"""The definitions that one commit of a range edits."""

from collections.abc import Callable

from torchrec_asv.code.edited import edits_in, is_code
from torchrec_asv.core.edit_records import Edit
from torchrec_asv.sources.commit_edits import Edits


def edits_of_commit(files: Edits, commit: str, is_wanted: Callable[[str], bool]) -> list[Edit]:
    index = files.position[commit]
    return [
        edit
        for path in files.files_of(index)
        if is_code(path) and is_wanted(path)
        for edit in edits_in(path, files.read(index - 1, path), files.read(index, path))
    ]
