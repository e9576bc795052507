"""The mathematics of scoring: no I/O and no clock. A batch, a baseline and agents' state in; outputs out."""
