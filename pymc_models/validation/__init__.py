"""Built-in models against simulated truth, on the user's own design: SBC and recalibration."""
