"""A user's script, and the benchmark module made from it."""

import os
import re
import shlex
import symtable
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchrec_asv.code.imported import imported_code
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.errors import UserError, unknown_name
from torchrec_asv.core.secrets import without_secrets
from torchrec_asv.project import Project
from torchrec_asv.sources.repository import Repository
from torchrec_asv.sources.source import OwnTree
from torchrec_asv.suite.script_spec import ScriptSpec
from torchrec_asv.suite.tables import module_name

DEFAULT_TIMEOUT = 3600
HEAD = """from torchrec_asv.worker.cases import script as _script

job = _script.Job({path!a}, {folder!a}, {arguments!a}, {world_size})
version, timeout = {version!a}, {timeout}
"""
MAIN = """

class Main(_script.OneShot):
    __doc__, job, script, all_cores = {doc!a}, job, {words!a}, {on_gpus}

    def time_run(self):
        self.run(as_main=True)

    peakmem_run = time_run
"""
FUNCTIONS = """

class Import(_script.OneShot):
    __doc__, job, script, all_cores = {import_doc!a}, job, {words!a}, {on_gpus}

    def time_startup(self):
        self.run(as_main=False)


class Function(_script.Function):
    __doc__, job, all_cores = {doc!a}, job, {has_ranks}
"""
FUNCTION = """
    def time_{operation}(self):
        return self.call({function!a})

    time_{operation}.script = {words!a}
    peakmem_{operation} = time_{operation}
"""


@dataclass(frozen=True)
class Script:
    """A user's script, as it is to be run.

    `folder` is where it runs. With no `function`, it runs as `__main__`.
    """

    spec: ScriptSpec
    folder: Path
    path: Path
    function: str
    arguments: tuple[str, ...]
    source: bytes = field(repr=False)

    @property
    def module(self) -> str:
        return module_name(Path(f"{self.spec.name or self.path.stem}.py"), "script")

    @property
    def operation(self) -> str:
        return self.function.replace(".", "_")

    @property
    def benchmarks(self) -> list[str]:
        """Names its benchmarks. The first is the one that runs all of it."""
        own = [f"Function.{kind}_{self.operation}" for kind in ("time", "peakmem")]
        names = (
            [*own, "Import.time_startup"]
            if self.function
            else ["Main.time_run", "Main.peakmem_run"]
        )
        return [f"{self.module}.{name}" for name in names]

    @property
    def words(self) -> list[str]:
        words = [self.spec.script]
        if self.arguments:
            words.append(f"--script-args={shlex.join(without_secrets(self.arguments))}")
        if self.spec.world_size > 1:
            words.append(f"--world-size={self.spec.world_size}")
        return words

    @property
    def job(self) -> object:
        return self.path, self.folder, self.arguments, self.spec.world_size

    def code(
        self,
        pythonpath: Sequence[Path],
        project: Project,
        is_under_test: Callable[[Path], bool] = lambda file: False,
    ) -> dict[Path, tuple[str, str]]:
        """Gives the name and the meaning of each of its files that is held still."""
        folders, found = [self.path.parent, self.folder, *pythonpath], dict[str, Path]()

        def read(name: str) -> bytes | None:
            file = next(filter(Path.is_file, (folder / name for folder in folders)), None)
            if not file or is_under_test(file.resolve()):
                return None
            return found.setdefault(name, file).read_bytes()

        code = imported_code(read, self.path.name, project)
        return {found[name]: (name, meaning) for name, meaning in code.items()}


def _read_file(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def find_script(
    spec: ScriptSpec, folder: Path, elsewhere: Callable[[], Repository | None] = lambda: None
) -> Script:
    """Finds and checks a script. What can be refused without running it is refused here.

    One that the folder lacks may lie in the repository that `elsewhere` gives, and runs there.
    """
    file, colon, function = spec.script.rpartition(":")
    if not colon or (folder / Path(spec.script).expanduser()).exists():
        file, function = spec.script, ""
    path = folder / Path(file).expanduser()
    source = _read_file(path)
    if source is None and (clone := elsewhere()):
        # A copy of a URL has no working tree.
        source = _read_file(clone.path / file) or clone.read("HEAD", os.path.normpath(file))
        if source is not None:
            folder, path = clone.path, clone.path / file
    if source is None:
        hint = " Its arguments go in --script-args, or under `args`." if " " in spec.script else ""
        raise UserError(f"The script {path} is not a file.{hint}")
    try:
        arguments = shlex.split(spec.args) if isinstance(spec.args, str) else spec.args
    except ValueError as error:
        raise UserError(f"The arguments of {file} cannot be split: {error}.") from None
    _require_defined(path, source, function)
    return Script(spec, folder, path.resolve(), function, tuple(arguments), source)


def _require_defined(path: Path, source: bytes, function: str) -> None:
    try:
        symbols = symtable.symtable(source, str(path), "exec").get_symbols()  # type: ignore[arg-type]
    except (SyntaxError, ValueError) as error:
        raise UserError(f"The script {path} is not valid Python: {error}.") from None
    if function and not all(part.isidentifier() for part in function.split(".")):
        raise UserError(f"{function!r} is not a function's name. Write FILE:FUNCTION.")
    defined = [s.get_name() for s in symbols if s.is_assigned() or s.is_imported()]
    top = function.partition(".")[0]
    if top and top not in defined and not re.search(rb"import\s+\*|\bglobal\b", source):
        raise unknown_name(f"function of {path.name}", top, defined)


def script_modules(
    scripts: Iterable[Script],
    pythonpath: Sequence[Path],
    requirements: Sequence[str],
    timeout: float | None,
    on_gpu: bool,
    project: Project,
    own: OwnTree | None,
) -> dict[str, bytes]:
    """Writes the text of a benchmark module for each job, by the module's file name.

    The files of a user's `own` repository are under test, so they are no part of a version.
    """
    grouped: dict[str, dict[str, Script]] = {}
    for script in scripts:
        group = grouped.setdefault(script.module, {})
        if other := next((other for other in group.values() if other.job != script.job), None):
            raise UserError(
                f"The scripts {shlex.join(other.words)} and {shlex.join(script.words)} would both "
                f"be {script.module}. Give one a `name` in the setting `scripts`."
            )
        group[script.function] = script
    modules = {}
    for name, group in grouped.items():
        first = next(iter(group.values()))
        files = first.code(pythonpath, project, lambda file: bool(own and own.has(file)))
        code, world_size = dict(files.values()), first.spec.world_size
        head = HEAD.format(
            path=str(first.path),
            folder=str(first.folder),
            arguments=list(first.arguments),
            world_size=world_size,
            version=digest(code, first.arguments, world_size, list(requirements)),
            timeout=timeout or max(s.spec.timeout or DEFAULT_TIMEOUT for s in group.values()),
        )
        modules[f"{name}.py"] = (head + _classes(group, world_size > 1, on_gpu)).encode()
    return modules


def _classes(group: dict[str, Script], has_ranks: bool, on_gpu: bool) -> str:
    ranks = {"has_ranks": has_ranks, "on_gpus": has_ranks and on_gpu}
    text, functions = "", [script for script in group.values() if script.function]
    if whole := group.get(""):
        doc = f"All of `{whole.path.name}`, from its import of TorchRec to its end."
        text += MAIN.format(doc=doc, words=whole.words, **ranks)
    if functions:
        file = functions[0].path.name
        text += FUNCTIONS.format(
            doc=f"One call of a function of `{file}`.",
            import_doc=f"Start-up: importing `{file}`, and with it TorchRec.",
            words=functions[0].words,
            **ranks,
        )
    methods = (
        FUNCTION.format(operation=script.operation, function=script.function, words=script.words)
        for script in functions
    )
    return text + "".join(methods)
