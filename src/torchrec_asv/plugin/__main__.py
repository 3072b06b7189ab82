"""Runs asv with the plugin, also where asv.conf.json does not name it."""

import sys

from torchrec_asv.plugin import setup

try:
    setup()
    from asv.main import main

    main()
except KeyboardInterrupt:
    sys.exit(130)
