"""Makes the adjustments in each command that a test starts, as it imports their modules."""

import os
import sys
from functools import partial
from importlib.util import find_spec

from adjustments import SHORT_RUNS, allow_made_up_projects

# Not every Python that a command starts has the package.
if find_spec("torchrec_asv"):
    from torchrec_asv.worker.runtime.imports import after_import

    def adjust(name, change):
        after_import(name, lambda: change(sys.modules[name]))

    adjust("torchrec_asv.workspace.opening", allow_made_up_projects)
    for name in os.environ.get("SHORT_RUNS", "").split():
        adjust(name, partial(SHORT_RUNS[name], assign=setattr))
