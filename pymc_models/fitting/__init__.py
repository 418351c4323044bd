"""The main job: from a table to a vetted prior, a posterior for each group, and a paragraph."""
