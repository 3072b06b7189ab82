"""Runs a workflow's job as a runner would, but for its actions and its `pip install`."""

import os
import re
import shlex
import subprocess

import yaml
from helpers import BIN, FAST


def load(path):
    return yaml.load(path.read_text(), yaml.BaseLoader)


def run_job(path, name, checkout, env, options=(), github=None, only=None):
    """Returns the exit status, the output and the names of the steps that ran.

    `options` are added to each command of ours. `github` gets the job's permissions.
    `only` is the id of one step to run alone.
    """
    workflow = load(path)
    job = workflow["jobs"][name]
    if github:
        github.permissions = job["permissions"]
    command = f"{shlex.quote(str(BIN / 'torchrec-asv'))} \\1 {shlex.join(options)}"
    output, ran = "", []
    for step in job["steps"]:
        if only not in (None, step.get("id")) or not _holds(step.get("if", ""), checkout):
            continue
        ran.append(step.get("name"))
        if step.get("run", "pip ").startswith("pip "):
            continue
        given = workflow["env"] | step.get("env", {})
        if github and given.get("GITHUB_TOKEN") == "${{ github.token }}":
            given |= github.environment
        script = re.sub(
            r"torchrec-asv ([^|]*)", lambda found: command.replace("\\1", found[1], 1), step["run"]
        )
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=checkout,
            env=os.environ | FAST | given | {name: str(value) for name, value in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        output += done.stdout
        assert "Traceback" not in output, output
        if done.returncode:
            return done.returncode, output, ran
    return 0, output, ran


def _holds(condition, checkout):
    """Knows only whether files exist, and takes any other condition for true."""
    tests = re.findall(r"hashFiles\('([^']*)'\) ([!=])= ''", condition)
    return all(any(checkout.glob(pattern)) == (sign == "!") for pattern, sign in tests)
