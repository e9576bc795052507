"""Each is a script that reads a JSON plan from the file named by its argument."""
