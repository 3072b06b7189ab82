"""pytest and what tests commonly import, beside the stacks. A stack's own packages come first."""

from functools import cache
from pathlib import Path

from torchrec_asv.core.cache_folder import cache_dir, digest
from torchrec_asv.core.console import say
from torchrec_asv.stacks.install import ensure_folder
from torchrec_asv.stacks.table import PYTHON_VERSION
from torchrec_asv.stacks.virtualenvs import create_virtualenv, pip_install

# Hypothesis is at TorchRec's own pin. Later ones draw constants from the source, so the two sides
# would get other examples.
TOOLS = (
    *("pytest==8.3.5", "hypothesis==6.70.1", "parameterized==0.9.0", "expecttest==0.3.0"),
    *("click==8.1.8", "psutil==7.0.0", "pyyaml==6.0.3"),
)


@cache
def testing_tools() -> str:
    """Returns their folder, and first installs them if need be."""
    folder = cache_dir("test-tools") / digest(TOOLS, PYTHON_VERSION)
    ensure_folder(folder, " ".join(TOOLS), _install)
    return str(next(folder.glob("lib/*/site-packages")))


def _install(folder: Path) -> None:
    say("Installing pytest and Hypothesis, once.")
    create_virtualenv(folder, doing := "install the tools that run tests")
    pip_install(folder, TOOLS, doing)
