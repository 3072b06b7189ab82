"""Which tests are likely to run a function, as their names, text and imports suggest."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from torchrec_asv.code.outline import Function, lines_of, parsed
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.worker.instruments.places import Place

_TEST_FILE = re.compile(r"(^|/)test_[^/]*\.py$|_tests?\.py$")
_SKIPS_FOR_A_GPU = re.compile(r"(?is)skip.*(cuda|gpu)")
# Only so many of the nearest files are parsed for a function.
NEAREST_FILES = 8
# Names that say nothing, since every module has them.
_COMMON = {"forward", "__init__", "__call__", "test", "tests", "get", "set", "utils", "base"}


class NearbyTest(NamedTuple):
    """A test by its id, with the words in it and in the rest of its class."""

    name: str
    words: frozenset[str]
    around: frozenset[str]
    needs_gpu: bool


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path)) and "/test_utils/" not in path


class NearbyTests:
    """The tests of a tree. Those that are marked for a GPU are tried only on one."""

    def __init__(self, tree: Tree, has_gpu: bool) -> None:
        self._tree, self._has_gpu = tree, has_gpu
        self._tests_in = cache(lambda file: list(self._parse(file)))

    def scores(self, place: Place, edited: Collection[Place]) -> dict[str, float]:
        """Rates the tests that have anything to do with it. The `edited` tests come first."""
        changed = {f"{file}::{name.replace('.', '::')}" for file, name in edited}
        files, names, parts = self._files_near(place), _names_of(place), _parts_of(place[1])
        found: dict[str, float] = {}
        for file in dict.fromkeys([*(file for file, _ in edited if file in self._words), *files]):
            for test in (t for t in self._tests_in(file) if self._has_gpu or not t.needs_gpu):
                likeness = len(parts & _parts_of(test.name.partition("::")[2]))
                mentions = 3 * len(test.words.intersection(names)) + len(
                    test.around.intersection(names)
                )
                found[test.name] = files.get(file, 0) + mentions + min(likeness, 3)
                found[test.name] += 5 if test.name in changed else 0
        return found

    def naming(self, place: Place) -> dict[str, bool]:
        """Gives the tests that name the function, and says of each if it is marked for a GPU."""
        tests = (test for file in self._files_near(place) for test in self._tests_in(file))
        names = set(_names_of(place))
        return {t.name: t.needs_gpu for t in tests if names and names <= t.words | t.around}

    def _files_near(self, place: Place) -> dict[str, float]:
        scores = {file: self._nearness(file, place) for file in self._words}
        nearest = sorted(filter(scores.get, scores), key=lambda file: -scores[file])
        return {file: scores[file] for file in nearest[:NEAREST_FILES]}

    def _nearness(self, file: str, place: Place) -> float:
        path, own, words = PurePosixPath(place[0]), PurePosixPath(file), self._words[file]
        mentions = 2 * len(words.intersection(_names_of(place)))
        by_name = 3 if own.stem == f"test_{path.stem}" else 0
        likeness = len(_parts_of(path.stem) & _parts_of(own.stem))
        is_beside = path.parent in own.parents[:2]
        imports = 1 if path.stem in words else 0
        return mentions + by_name + min(likeness, 2) + imports + (0.5 if is_beside else 0)

    @cached_property
    def _words(self) -> dict[str, frozenset[str]]:
        files = sorted(filter(is_test_file, self._tree.paths))
        return {file: _words_in(self._tree.read(file) or b"") for file in files}

    def _parse(self, file: str) -> Iterator[NearbyTest]:
        lines = (source := self._tree.read(file) or b"").splitlines()

        def words(*nodes: ast.stmt) -> frozenset[str]:
            return _words_in(b" ".join(line for node in nodes for line in lines[lines_of(node)]))

        def test_of(*path: Function | ast.ClassDef, around: frozenset[str]) -> NearbyTest:
            marks = (ast.unparse(mark) for node in path for mark in node.decorator_list)
            needs_gpu = any(map(_SKIPS_FOR_A_GPU.search, marks))
            name = "::".join([file, *(node.name for node in path)])
            return NearbyTest(name, words(path[-1]), around, needs_gpu)

        def is_test(node: ast.stmt) -> bool:
            return isinstance(node, Function) and node.name.startswith("test")

        for node in parsed(source).body:
            if isinstance(node, Function) and is_test(node):
                yield test_of(node, around=frozenset())
            elif isinstance(node, ast.ClassDef) and "Test" in node.name:
                around = words(*(member for member in node.body if not is_test(member)))
                tests = [m for m in node.body if isinstance(m, Function) and is_test(m)]
                yield from (test_of(node, test, around=around) for test in tests)
                bases = " ".join(map(ast.unparse, node.bases)).replace("TestCase", "")
                if not tests and "Test" in bases:  # It inherits them.
                    yield test_of(node, around=around)


def _names_of(place: Place) -> list[str]:
    return [name for name in place[1].split(".") if name not in _COMMON]


def _words_in(source: bytes) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", source.decode(errors="replace")))


def _parts_of(name: str) -> set[str]:
    return {part.lower() for part in re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]+", name)} - _COMMON
