"""Starting the interpreter that loads a stack once, for all the targets on it."""

import json
import os
import platform
import shutil
from pathlib import Path

import torchrec_asv
from torchrec_asv.core.errors import UserError
from torchrec_asv.pool import remote
from torchrec_asv.pool.faults import MachineFault, remedy_if_in_doubt, require_sound_machine
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import MemoryLimit
from torchrec_asv.pool.workers import CaseError, Interpreter, WorkerLost
from torchrec_asv.stacks.install import ensure_installed
from torchrec_asv.stacks.table import PYTHON_VERSION, Stack, describe_mismatch
from torchrec_asv.worker.runtime.failures import KILLED, OUT_OF_MEMORY_REASON
from torchrec_asv.worker.runtime.roots import PROJECT_VARIABLE

LOAD_TIMEOUT = 900
# Under a lower limit, torch may fail to load in many ways. Most of this it maps and never uses.
AMPLE_BYTES = {"`ulimit -d`": 1.5 * 2**30, "`ulimit -v`": 8 * 2**30}
# glibc would cache the slivers that aligning a tensor leaves, and a freed tensor between two of
# them cannot serve the next call. Which processes that hits is luck, and it costs them up to 30%.
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def callgrind_dumps(folder: Path) -> Path:
    return folder / "callgrind"


def require_valgrind() -> str:
    if not (valgrind := shutil.which("valgrind")):
        raise UserError(
            "Counting instructions needs Valgrind. Install it with `apt install valgrind` or "
            "`dnf install valgrind`, or switch the setting `instructions` off."
        )
    if platform.machine() != "x86_64":
        raise UserError("Instructions can be counted on x86-64 only.")
    return valgrind


def start_interpreter(stack: Stack, options: Options, folder: Path) -> Interpreter:
    python = ensure_installed(stack)
    command = [str(python), "-s", "-P", "-W", "ignore"]
    if options.callgrind:
        dumps = str(callgrind_dumps(folder)).replace("%", "%%")
        tool = ["--tool=callgrind", "--instr-atstart=no", "--vgdb=no", "--dump-line=no"]
        command = [require_valgrind(), *tool, f"--callgrind-out-file={dumps}.%p", *command]
    # The link shows the worker package to the stack, and nothing that is installed beside it.
    link = folder / "path" / "torchrec_asv"
    if not link.exists():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(Path(torchrec_asv.__file__).parent)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env |= {
        "ASV": "true",
        "ASV_ENV_DIR": str(python.parents[1]),
        "ASV_ENV_NAME": f"virtualenv-py{PYTHON_VERSION}-stack{stack.name}-{stack.device}",
        "ASV_ENV_TYPE": "virtualenv",
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
        "PYTHONPATH": str(link.parent),
        "PYTHONHASHSEED": "0",  # Or call counts could differ between runs.
        PROJECT_VARIABLE: json.dumps(options.project),
        "TORCHREC_ASV_DEVICE": stack.device,
        "OMP_NUM_THREADS": str(options.threads),
        "MKL_NUM_THREADS": str(options.threads),
        "OPENBLAS_NUM_THREADS": "1",
        # Spinning threads of the idle side would take the cores of the other.
        "OMP_WAIT_POLICY": "PASSIVE",
        # Asks whether there is a GPU without initialising CUDA, which would forbid forking.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        # A script may take a GPU if it finds one, and that time would be stored as the CPU's.
        **({"CUDA_VISIBLE_DEVICES": ""} if stack.device == "cpu" else {}),
        **options.environment,
        **dict(stack.variables),
    }
    if not options.callgrind:
        # The user's own come last, and win.
        env["GLIBC_TUNABLES"] = f"{NO_THREAD_CACHE}:{env.get('GLIBC_TUNABLES', '')}".rstrip(":")
    return Interpreter(command, env, folder, LOAD_TIMEOUT)


def load_stack(
    server: Interpreter, stack: Stack, options: Options, memory: MemoryLimit, folder: Path
) -> dict[str, str]:
    """Imports there what is held still. Returns the versions that are really installed."""
    versions: dict[str, str] = {}
    # CUDA and Valgrind reserve far more address space than they use.
    unlimited = stack.device == "cuda" or options.callgrind
    limit = 0 if unlimited else int(memory.bytes)
    try:
        versions |= server.call(remote.loading.installed_versions)
        server.call(
            remote.loading.load_stack,
            threads=options.threads,
            device=stack.device,
            memory_limit=limit,
        )
    except CaseError as error:
        server.close()
        _require_room_to_load(error, stack, memory, folder)
        fbgemm = next((found for name, found in versions.items() if "fbgemm" in name), "")
        mismatch = fbgemm and describe_mismatch(versions.get("torch", ""), fbgemm)
        remedy = (
            "It needs Python 3.11+, torch, fbgemm, TorchRec's requirements and asv_runner 0.3.2."
            if stack.python
            else f"To install it anew, run `torchrec-asv stack prune {stack.name}`."
        )
        reason = error.raised or error.reason
        if not versions:  # It never answered, so only its output can say why.
            reason += f" ({error.output.strip():.200})"
        cause = mismatch or f"{reason}. {remedy}"
        raise UserError(f"Stack {stack.name} is broken: {cause}") from None
    return versions


def _require_room_to_load(
    error: CaseError, stack: Stack, memory: MemoryLimit, folder: Path
) -> None:
    reason = error.raised or error.reason
    require_sound_machine(f"{reason}\n{error.output}", folder, stack.device == "cuda")
    if KILLED in reason:
        raise WorkerLost(f"one {reason} as it loaded stack {stack.name}")
    is_tight = memory.bytes < AMPLE_BYTES.get(memory.source, 0)
    remedy = remedy_if_in_doubt(f"{reason}\n{error.output}", memory, was_short_of_memory=False)
    if remedy or (is_tight and "ModuleNotFoundError" not in reason):
        how = OUT_OF_MEMORY_REASON if OUT_OF_MEMORY_REASON in reason else f"failed ({reason})"
        raise MachineFault(f"loading stack {stack.name} {how}", remedy or memory.remedy)
