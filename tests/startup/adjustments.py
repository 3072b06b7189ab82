"""What the tests change in the product to be quick, in their own process and in its commands."""

MADE_UP_MARK = ".made-up"
# For tests whose plants are large, and lie in every call. By module, the constants to set.
SHORT_RUNS = {
    "torchrec_asv.compare.timed_pairs": {"LONG_RUN_SECONDS": (0.05, 0.15)},
    "torchrec_asv.explain.profiling": {"LIMIT_SECONDS": 0.5},
}


def allow_made_up_projects(module):
    """Has `workspace.workspace` give a marked workspace a project with no suite and no FBGEMM."""
    plain = module.open_workspace
    # Tracing would import it anew in each fork.
    made_up = module.Project("torchrec", held_still=("torch",), preloaded=("torch._dynamo",))

    def open_workspace(root, *arguments):
        workspace = plain(root, *arguments)
        if (root / MADE_UP_MARK).exists():
            workspace.project = made_up
        return workspace

    module.open_workspace = open_workspace
