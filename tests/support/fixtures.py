"""Fixtures that give a test its own topics and keys."""
