"""The list of all commands, and those that work on files. The others lie beside their features."""
