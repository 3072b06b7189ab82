"""Whether the site may be deployed to GitHub Pages: it must show no secret and replace no site."""

import re

from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.github import GitHub

NIGHTLY_WORKFLOW = "torchrec-asv-nightly.yml"


def require_safe_to_deploy(github: GitHub, even_if_private: bool, may_replace: bool) -> None:
    is_private, pages = github.is_private(), github.pages_site()
    if not pages or pages.build_type != "workflow":
        raise UserError(
            "The site is not deployed. In the repository's settings, set the source of Pages to "
            "GitHub Actions."
        )
    if is_private and pages.public and not even_if_private:
        raise UserError(
            f"The site is not deployed: {github.repository} is private, and its Pages are public. "
            "The site shows lines of source, names of functions and commits' subjects. Make Pages "
            f"private, or publish all that by adding --even-if-private in {NIGHTLY_WORKFLOW}."
        )
    if not may_replace and _holds_another_site(github):
        raise UserError(
            f"The site is not deployed: it would replace another one at {pages.html_url}. If that "
            f"is meant, add --replace in {NIGHTLY_WORKFLOW} for one run."
        )


def _holds_another_site(github: GitHub) -> bool:
    """Tells whether anything but the nightly workflow deployed the live site.

    The address of a deployment's log names the run that made it.
    """
    if not (live := github.last_pages_deployment()):
        return False
    named = re.search(r"/actions/runs/(\d+)", live.log_url or "")
    run = github.run(int(named[1])) if named else None
    return not run or run.workflow != NIGHTLY_WORKFLOW
