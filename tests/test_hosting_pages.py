"""Deploying to GitHub Pages shows no private source, and replaces no other site."""

import pytest
from helpers import Clone
from proposals import github
from workflow_runner import load, run_job

from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.github_pages import NIGHTLY_WORKFLOW, require_safe_to_deploy
from torchrec_asv.hosting.workflows import create_with_workflows

__all__ = ["github"]  # A fixture.

PAGES = {"public": True, "build_type": "workflow", "html_url": "https://example.invalid/"}


def refusal(github, even_if_private=False, may_replace=False):
    try:
        require_safe_to_deploy(github.client(), even_if_private, may_replace)
    except UserError as error:
        return str(error)
    return None


def test_private_source_goes_only_to_private_pages_or_where_its_owner_says(github):
    github.pages = PAGES
    assert refusal(github) is None
    github.is_private = True
    assert "--even-if-private" in refusal(github, may_replace=True)
    assert refusal(github, even_if_private=True) is None
    github.pages = PAGES | {"public": False}
    assert refusal(github) is None


def test_only_our_own_site_is_replaced(github):
    for github.pages in (None, PAGES | {"build_type": "legacy"}):
        assert "set the source of Pages" in refusal(github)
    github.pages = PAGES
    github.deploy("docs.yml")
    github.deploy(NIGHTLY_WORKFLOW, "failure")
    assert "would replace another one" in refusal(github, even_if_private=True)
    assert refusal(github, may_replace=True) is None
    github.deploy(NIGHTLY_WORKFLOW)
    assert refusal(github) is None


@pytest.mark.parametrize(("is_private", "status"), [(False, 0), (True, 2)])
def test_the_workflow_deploys_only_after_the_check(tmp_path, github, is_private, status):
    own = Clone(tmp_path / "own", files={"README.md": ""}).path
    create_with_workflows(own, None, "https://example.invalid/a.git", pages=True)
    path = own / ".github" / "workflows" / NIGHTLY_WORKFLOW
    jobs = load(path)["jobs"]
    assert "needs.report.outputs.site == 'success'" in jobs["deploy"]["if"]
    assert jobs["report"]["outputs"] == {"site": "${{ steps.pages.outcome }}"}
    github.is_private, github.pages = is_private, PAGES
    github.deploy(NIGHTLY_WORKFLOW)
    assert run_job(path, "report", own, {}, github=github, only="pages")[0] == status
