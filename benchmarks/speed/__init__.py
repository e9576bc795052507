"""`make bench`: the worker beside the cost of copying the topic, and beside two other designs."""
