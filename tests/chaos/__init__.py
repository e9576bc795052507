"""Seeded faults against real processes under load, and a check of all that they published."""
