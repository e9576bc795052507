"""Kafka, the log of record."""
