"""Running unattended: workflows, the results branch, the nightly cycle and its issues."""
