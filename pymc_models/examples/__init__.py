"""Small worked examples that ship with the package."""
