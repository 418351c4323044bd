"""Sequential experiments: a preregistered plan and its rounds, stored in an append-only file."""
