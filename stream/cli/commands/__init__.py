"""One module for each command or group. All of them are imported at start."""
