"""Two targets on one case: timing them in pairs, the model of noise, and the verdict."""
