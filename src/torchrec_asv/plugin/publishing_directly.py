"""Publishing the site from our own commands, without asv's command line."""

from asv import util
from asv.commands.publish import Publish

from torchrec_asv.core.errors import UserError
from torchrec_asv.plugin.patches import apply_patches
from torchrec_asv.plugin.session import asv_config
from torchrec_asv.workspace.workspace import Workspace


def publish_site(workspace: Workspace) -> None:
    apply_patches()
    try:
        Publish.run(conf=asv_config(workspace))
    except util.UserError as error:
        raise UserError(str(error)) from None
