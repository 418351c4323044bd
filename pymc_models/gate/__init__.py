"""Prior predictive checks of the built-in models, and the assumption tests after a fit."""
