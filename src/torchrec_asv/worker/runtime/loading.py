"""Loading the stack, and then one tree of the code under test on top of it."""

import _imp
import gc
import hashlib
import importlib
import marshal
import os
import platform
import random
import resource
import sys
from contextlib import suppress
from importlib import machinery, metadata
from operator import attrgetter
from pathlib import Path
from types import CodeType

from torchrec_asv.worker.runtime import gpus, imports, inputs, roots
from torchrec_asv.worker.runtime.arguments import Loading
from torchrec_asv.worker.runtime.forks import exit_status, fork_for
from torchrec_asv.worker.runtime.memory_files import memory_file
from torchrec_asv.worker.runtime.side import Side

USUAL_INSTRUMENTS = ("hooked_counts", "counts", "leaks", "memory", "timing")
# A worker that compiles is replaced, and imports its tree again. For the few files that most
# commits edit, a fork that does only the compiling costs less.
FILES_COMPILED_APART = 12

_padding: list[bytearray] = []
_compiled: list[str] = []
# An item for each file that may still be compiled in a fork.
_compiles_apart: list[int] = []


def installed_versions() -> dict[str, str]:
    packages = {item.name.lower().replace("_", "-"): item for item in metadata.distributions()}
    versions = {name: packages[name].version for name in sorted(packages)}
    return {"python": platform.python_version(), **versions}


@inputs.watching_variables()
def load_stack(threads: int, device: str, memory_limit: int) -> None:
    project = roots.project()
    # Imports make little garbage, so full collections are wasted. The young ones put the objects
    # in the order that they have in a job, without which a full one later takes half again as long.
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    import torch

    vars(os).setdefault("memfd_create", memory_file)  # For the suite's ranks.
    torch.set_num_threads(threads)
    if device == "cuda":
        gpus.keep_counting_harmless()
        if not torch.cuda.is_available():
            raise RuntimeError("the device is cuda, but torch finds no GPU")
    for name in project.held_still:
        importlib.import_module(name)
    for name in project.operators:
        attrgetter(name)(torch.ops)
    for name in USUAL_INSTRUMENTS:
        importlib.import_module(f"torchrec_asv.worker.instruments.{name}")
    for name in project.preloaded:
        with suppress(ImportError):
            importlib.import_module(name)
    if name := os.environ.get(inputs.FEATURE_VARIABLE, ""):
        _turn_on(name)
    if memory_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    gc.set_threshold(*thresholds)
    freeze_heap()


def _turn_on(feature: str) -> None:
    """Turns on one of the feature switches that torch otherwise answers with their default."""
    switches = importlib.import_module("torch._utils_internal")
    plain = switches.justknobs_check
    vars(switches)["justknobs_check"] = lambda name, *given, **named: (
        name == feature or plain(name, *given, **named)
    )


@inputs.watching_variables()
def load_target(loading: Loading) -> None:
    project = roots.project()
    roots.SIDE = side = Side(*loading["side"])
    suite, pythonpath = loading["suite"], list(map(side.own, loading["pythonpath"]))
    gc.disable()
    shuffle_heap()
    _cache_bytecode_by_content((side.tree, suite, *side.homes), Path(loading["bytecode"]))
    sys.dont_write_bytecode = True  # The user's folders stay as they are.
    roots.ALL[:] = [side.tree, suite, *pythonpath]
    sys.path[:0] = [suite, *side.homes, *pythonpath]
    for name, value in list(os.environ.items()):
        if side.working_trees and "ASV" not in name:
            os.environ[name] = side.own_value(value)
    # For benchmarks that start an interpreter.
    os.environ["PYTHONPATH"] = os.pathsep.join([*side.homes, *pythonpath])
    os.environ["ASV_BUILD_DIR"] = side.tree
    imports.keep_to_side(project, side)
    if alias := loading["alias"]:
        imports.alias_package(alias, imports.SUITE_PACKAGE)
    if not loading["is_cold"]:
        _compiles_apart[:] = range(FILES_COMPILED_APART)
        importlib.import_module(project.package)
        _compiles_apart.clear()
    imports.require_own_side(project, side)
    import torch

    if torch.cuda.is_initialized():
        raise RuntimeError(
            f"importing {project.package} initialised CUDA, so no worker can be forked"
        )
    freeze_heap()


def shuffle_heap() -> None:
    """Gives this fork a layout of its own, so that luck in placement averages out."""
    draw = random.Random()
    blocks = [bytearray(int(2 ** draw.uniform(3, 13))) for _ in range(draw.randrange(200, 600))]
    _padding.extend(draw.sample(blocks, len(blocks) // 2))


def freeze_heap() -> None:
    """Keeps the collector off inherited objects, where it would copy every page."""
    gc.freeze()
    gc.enable()


def has_compiled() -> bool:
    """Says whether this process has compiled source since the last such question."""
    answer = bool(_compiled)
    _compiled.clear()
    return answer


def _cache_bytecode_by_content(folders: tuple[str, ...], cache: Path) -> None:
    """Has the folders' files compiled once for each content.

    Neighbouring commits share nearly every file, and compiling is most of an import.
    """

    class Loader(machinery.SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            source = self.get_data(self.path)
            entry = cache / hashlib.sha256(sys.version.encode() + source).hexdigest()
            if code := _read_code(entry, self.path):
                return code

            def fill() -> CodeType:
                return _write_code(entry, compile(source, self.path, "exec", dont_inherit=True))

            if _compiles_apart and not _compiled:
                _compiles_apart.pop()
                exit_status(fork_for(fill))
                if code := _read_code(entry, self.path):
                    return code
            _compiled.append(fullname)
            return fill()

    extensions = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES
    make_finder = machinery.FileFinder.path_hook(extensions, (Loader, machinery.SOURCE_SUFFIXES))

    def hook(path: str) -> machinery.FileFinder:
        if not path.startswith(folders):
            raise ImportError
        return make_finder(path)  # type: ignore[return-value]

    sys.path_hooks.insert(0, hook)


def _read_code(entry: Path, source_path: str) -> CodeType | None:
    try:
        code: CodeType = marshal.loads(entry.read_bytes())
    except (OSError, EOFError, ValueError):
        return None
    # As Python does for a .pyc file that has moved.
    _imp._fix_co_filename(code, source_path)  # type: ignore[attr-defined]
    return code


def _write_code(entry: Path, code: CodeType) -> CodeType:
    with suppress(OSError):
        partial = entry.with_suffix(f".{os.getpid()}")
        partial.write_bytes(marshal.dumps(code))
        partial.replace(entry)
    return code
