"""Loading the stack, and then one TorchRec source tree on top of it."""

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
from pathlib import Path
from types import CodeType

from torchrec_asv.worker.instruments import inputs
from torchrec_asv.worker.runtime import imports, roots
from torchrec_asv.worker.runtime.forks import exit_status, fork_for

# TorchRec imports these. Loaded once here, they are free for every commit.
PRELOADED = (
    "tensordict",
    "torch._dynamo",
    "torch.distributed._tensor",
    "torch.distributed._composable",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "torch.distributed.nn",
    "fbgemm_gpu.split_table_batched_embeddings_ops",
    "fbgemm_gpu.permute_pooled_embedding_modules",
    "pyre_extensions",
)
USUAL_INSTRUMENTS = ("cluster_counts", "counts", "leaks", "memory", "timing")
# A worker that compiles is replaced, and imports TorchRec again. For the few files that most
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
    # Imports make little garbage, so full collections are wasted. The young ones put the objects
    # in the order that they have in a job, without which a full one later takes half again as long.
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    import torch

    torch.set_num_threads(threads)
    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("the device is cuda, but torch finds no GPU")
    importlib.import_module("fbgemm_gpu")
    # Older fbgemm only prints a warning where its library does not load.
    torch.ops.fbgemm.asynchronous_complete_cumsum  # noqa: B018
    for name in USUAL_INSTRUMENTS:
        importlib.import_module(f"torchrec_asv.worker.instruments.{name}")
    for name in PRELOADED:
        with suppress(ImportError):
            importlib.import_module(name)
    if memory_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    gc.set_threshold(*thresholds)
    freeze_heap()


@inputs.watching_variables()
def load_target(
    tree: str, suite: str, bytecode: str, pythonpath: list[str], alias: str, is_cold: bool
) -> None:
    """`alias` is the name of the user's folder of benchmarks. `is_cold` leaves TorchRec out."""
    gc.disable()
    shuffle_heap()
    _cache_bytecode_by_content((tree, suite), Path(bytecode))
    sys.dont_write_bytecode = True  # The user's folders stay as they are.
    roots.ALL[:] = sys.path[:0] = [tree, suite, *pythonpath]
    # For benchmarks that start an interpreter.
    os.environ.update(PYTHONPATH=os.pathsep.join([tree, *pythonpath]), ASV_BUILD_DIR=tree)
    imports.pin_torchrec(tree)
    if alias:
        imports.alias_package(alias, "benchmarks")
    if not is_cold:
        _compiles_apart[:] = range(FILES_COMPILED_APART)
        importlib.import_module("torchrec")
        _compiles_apart.clear()
    imports.require_torchrec_from(tree)
    import torch

    if torch.cuda.is_initialized():
        raise RuntimeError("importing torchrec initialised CUDA, so no worker can be forked")
    freeze_heap()


def shuffle_heap() -> None:
    """Give this fork a layout of its own, so that luck in placement averages out."""
    draw = random.Random()
    blocks = [bytearray(int(2 ** draw.uniform(3, 13))) for _ in range(draw.randrange(200, 600))]
    _padding.extend(draw.sample(blocks, len(blocks) // 2))


def freeze_heap() -> None:
    """Keep the collector off inherited objects, where it would copy every page."""
    gc.freeze()
    gc.enable()


def has_compiled() -> bool:
    """Whether this process has compiled source since the last such question."""
    answer = bool(_compiled)
    _compiled.clear()
    return answer


def _cache_bytecode_by_content(folders: tuple[str, ...], cache: Path) -> None:
    """Neighbouring commits share nearly every file, and compiling is most of an import."""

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
