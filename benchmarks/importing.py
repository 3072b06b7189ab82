"""Start-up."""


class Import:
    """Every trainer, data loader worker and test pays for `import torchrec` before it starts."""

    tier = "full"

    def timeraw_torchrec(self) -> tuple[str, str]:
        return "import torchrec", "import torch, fbgemm_gpu"
