"""The one engine behind the worker, the commands and the library."""
