"""What can be read from text alone: a vector and a valence."""
