"""Projects that are published once for each file of tests."""

import pytest
from helpers import asv
from site_fixtures import eventful_project, followed_project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = eventful_project(tmp_path_factory.mktemp("site"))
    asv("publish", cwd=project.root)
    return project


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    project = followed_project(tmp_path_factory.mktemp("followed"))
    asv("publish", cwd=project.root)
    return project
