"""From a model to its posterior. `solver.compile_solver` selects the method."""
