"""The baselines of a running system: which one is active, the trainer that builds the next, and commands."""
