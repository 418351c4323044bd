"""The operating characteristics of a stopping rule, by exact enumeration or by simulation."""
