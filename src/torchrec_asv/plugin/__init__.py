"""The only code that touches asv's internals. asv.conf.json names it as ".torchrec_asv.plugin"."""

import signal

from torchrec_asv.core.collecting import collect_seldom
from torchrec_asv.core.interrupts import on_interrupt


def setup() -> None:
    """Applies our patches. asv calls this once it has imported the plugin, before any work."""
    with on_interrupt(signal.SIG_DFL):
        from torchrec_asv.plugin.patches import apply_patches

        apply_patches()
    collect_seldom()
