"""`asv publish` and `asv preview`."""

from collections.abc import Callable
from typing import Any

from torchrec_asv.workspace import Workspace


def publish(original: Callable[..., Any], conf: Any, **options: Any) -> Any:
    return original(conf, **options)


def preview(original: Callable[..., Any], conf: Any, **options: Any) -> Any:
    return original(conf, **options)


def publish_site(workspace: Workspace) -> None:
    """For our own commands."""
    from asv.commands.publish import Publish

    from torchrec_asv.plugin import setup
    from torchrec_asv.plugin.session import asv_config

    setup()
    Publish.run(conf=asv_config(workspace))
