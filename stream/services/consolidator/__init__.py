"""The consolidator, and the `consolidate` command's work."""
