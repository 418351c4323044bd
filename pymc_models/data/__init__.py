"""From a table to a `Dataset`: the roles of its columns, and the one reader."""
