"""The long-running services and the operator's actions: thin wiring over the rows above."""
