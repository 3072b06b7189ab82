"""What the tests change in the product to be quick, in their own process and in its commands."""

from functools import partial

MADE_UP_MARK = ".made-up"
SECONDS_PER_PAIR = 0.01, 0.02


def _short_profiles(module, assign):
    assign(module, "LIMIT_SECONDS", 0.5)


def _short_long_runs(module, assign):
    assign(module, "LONG_RUN_SECONDS", (0.02, 0.1))


def _short_pairs(module, assign):
    assign(module, "Sampling", partial(module.Sampling, seconds_per_pair=SECONDS_PER_PAIR))


def _few_turns(module, assign):
    assign(module, "MIN_ROUNDS", 3)


# For tests whose plants are large, and lie in every call. Each is for one module.
SHORT_RUNS = {
    "torchrec_asv.explain.profiling": _short_profiles,
    "torchrec_asv.compare.timed_pairs": _short_long_runs,
    "torchrec_asv.compare.sampling": _few_turns,
    "torchrec_asv.workspace.bench": _short_pairs,
}


def allow_made_up_projects(module):
    """Has `workspace.opening` give a marked workspace a project with no suite and no FBGEMM."""
    from torchrec_asv.project import Project  # Not every Python that loads this file has it.

    plain = module.open_workspace
    # Unless it is preloaded, tracing imports torch._dynamo anew in each fork.
    made_up = Project("torchrec", held_still=("torch",), preloaded=("torch._dynamo",))

    def open_workspace(root, *arguments):
        workspace = plain(root, *arguments)
        if (root / MADE_UP_MARK).exists():
            workspace.project = made_up
        return workspace

    module.open_workspace = open_workspace
