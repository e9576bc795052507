"""The forms in which episodes arrive. Each is adapted to the JSON of a plain episode."""
