"""A file per kind of outcome, holding its PyMC likelihood and its closed forms side by side."""
