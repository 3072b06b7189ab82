"""Runs a workflow's job as a runner would, but for its actions and its `pip install`."""

import os
import re
import shlex
import subprocess

import yaml
from helpers import BIN, FAST


def load(path):
    return yaml.load(path.read_text(), yaml.BaseLoader)


def is_started_by(path, name, event):
    """Tells whether an event of this name starts a workflow, and its first job."""
    workflow = load(path)
    triggers = workflow["on"] if isinstance(workflow["on"], dict) else {workflow["on"]: {}}
    types = triggers.get(name, {"types": []}).get("types", ["opened", "synchronize", "reopened"])
    condition = next(iter(workflow["jobs"].values())).get("if", "1")
    return event["action"] in types and bool(_value_of(condition, event))


def _value_of(expression, event):
    """Evaluates an expression about `github.event`. What the event lacks is empty."""

    def looked_up(found):
        value = event
        for key in found[1].split("."):
            value = (value or {}).get(key)
        return repr(value or "")

    python = re.sub(r"github\.event\.([\w.]+)", looked_up, expression)
    return eval(python.replace("&&", " and ").replace("||", " or "))


def _filled_in(text, event):
    return re.sub(r"\$\{\{ (github\.event\..*?) }}", lambda m: str(_value_of(m[1], event)), text)


def run_job(path, name, checkout, env, options=(), github=None, only=None, event=None):
    """Returns the exit status, the output and the names of the steps that ran.

    `options` are added to each command of ours. `github` gets the job's permissions.
    `only` is the id of one step to run alone, and `event` is what started the workflow.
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
        given = {
            n: _filled_in(v, event) for n, v in (workflow["env"] | step.get("env", {})).items()
        }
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
