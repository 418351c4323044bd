"""From a posterior to a decision, and the operating characteristics of its stopping rule.

`deciding` and `planning` are the entry points. `sequential` simulates or enumerates a test that is
analysed at several looks. Only `text` builds sentences.
"""
