"""Priors from past experiments: what an archive of tests says about the next lift."""
