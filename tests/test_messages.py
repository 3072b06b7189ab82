"""What goes wrong around a command is told in one line, and leaves nothing behind."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import cli, make_workspace, wait_until
from site_fixtures import BUILD, Project

from torchrec_asv.core.atomic_files import describe_os_error
from torchrec_asv.core.errors import UserError
from torchrec_asv.plugin.session import asv_config
from torchrec_asv.workspace.opening import find_workspace
from torchrec_asv.workspace.scaffold import create_files, create_workspace


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_configuration_in_another_encoding_is_named(tmp_path, encoding):
    comment = "// é\n" * (encoding == "cp1252")
    (tmp_path / "asv.conf.json").write_text(comment + '{"repo": "releases"}', encoding)
    with pytest.raises(UserError, match=r"asv\.conf\.json must be UTF-8"):
        find_workspace(tmp_path)


def test_asvs_other_name_for_the_configuration_is_read(tmp_path, monkeypatch):
    make_workspace(tmp_path, threshold=7)
    (tmp_path / "asv.conf.json").rename(tmp_path / "asv.conf.jsonc")
    monkeypatch.chdir(tmp_path / "html")
    assert find_workspace(None).settings.threshold == 7
    with pytest.raises(UserError, match=r"asv\.conf\.jsonc exists"):
        create_workspace(tmp_path, "releases")
    (tmp_path / "asv.conf.json").touch()
    with pytest.raises(UserError, match="has both"):
        find_workspace(None)


def test_a_workspace_without_the_plugin_is_warned_and_keeps_its_site(tmp_path, capsys):
    project = Project(tmp_path, 2)
    project.line().record(BUILD, [1, 1])
    asv_config(project.workspace)
    assert "plugins" not in capsys.readouterr().err
    project.configure(plugins=[])
    asv_config(find_workspace(project.root))
    assert f"`asv publish` deletes {project.html}" in capsys.readouterr().err
    project.html.mkdir(exist_ok=True)
    (project.html / "CNAME").write_text("example.invalid")
    cli("asv", "publish", cwd=project.root)
    assert {"CNAME", "explorer.html"} <= set(os.listdir(project.html))


def test_a_write_that_fails_names_its_file_and_undoes_the_others(tmp_path):
    files = {tmp_path / "new/a": "small", tmp_path / "new/deep/b": "x" * 2**20}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        with pytest.raises(UserError, match=f"Nothing was written.*{tmp_path}/new/deep/b"):
            create_files(files)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == []


def test_a_full_disk_is_named_where_the_error_has_no_path(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(cache))
    monkeypatch.chdir(tmp_path)
    cache.mkdir()
    for full, more in ((cache, " TORCHREC_ASV_CACHE moves the cache."), (tmp_path, "")):
        space = {full: SimpleNamespace(free=0)}
        monkeypatch.setattr(
            shutil, "disk_usage", lambda p, s=space: s.get(p, SimpleNamespace(free=1))
        )
        message = describe_os_error(OSError(errno.ENOSPC, "No space left on device"))
        assert message == f"No space left on device: {full}. Free some space there.{more}"


@pytest.mark.parametrize(
    ("module", "function", "loading"),
    [("commands", "main", "typer"), ("plugin", "setup", "numpy")],
)
def test_ctrl_c_while_the_command_loads_is_quiet(module, function, loading):
    script = f"""
import os, signal, sys
from torchrec_asv.{module} import {function}
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "{loading}":
        os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
{function}()
"""
    done = subprocess.run([sys.executable, "-c", script, "run"], capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_fetch_and_what_it_starts_end_with_the_command(tmp_path, how):
    """Git is started from a thread, as lanes do, or from the main one, which Ctrl-C reaches."""
    marker = tmp_path / "pid"
    script = f"""
import signal, threading
from torchrec_asv.sources.git import git
signal.signal(signal.SIGINT, signal.default_int_handler)
hanging = "--upload-pack=echo $$ > {marker}; exec sleep 600 #"
fetch = threading.Thread(target=git, args=({json.dumps(str(tmp_path))}, "ls-remote", hanging, "."))
fetch.{"start" if how == signal.SIGKILL else "run"}()
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as parent:
        wait_until(lambda: marker.exists() and Path(marker).read_text())
        grandchild = psutil.Process(int(marker.read_text()))
        parent.send_signal(how)
    wait_until(lambda: not grandchild.is_running())


@pytest.mark.parametrize("fault", [{"project": None}, {"version": "1"}])
def test_a_key_of_the_wrong_type_is_named(tmp_path, fault):
    root = make_workspace(tmp_path / "perf", config=fault)
    said = cli("asv", "compare", "v1.0.0", "v1.1.0", cwd=root, status=2).stderr
    assert 'asv.conf.json needs "version" as the number 1, and "project" as text' in said


@pytest.mark.parametrize(
    "arguments", ["doctor", "run v1.0.0^!", "diff v1.0.0 v1.1.0", "measure ebc"]
)
def test_measuring_on_another_system_is_refused_in_one_line(tmp_path, arguments):
    root = make_workspace(tmp_path / "perf")
    elsewhere = "import os, platform\nplatform.system = lambda: 'Darwin'\ndel os.sched_getaffinity"
    (tmp_path / "sitecustomize.py").write_text(elsewhere)
    done = cli(*arguments.split(), cwd=root, env={"PYTHONPATH": str(tmp_path)}, status=2)
    assert done.stderr.endswith("Error: Measuring needs Linux, and this is Darwin.\n")
