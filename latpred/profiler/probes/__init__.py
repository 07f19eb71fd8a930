"""Detects a platform's fusion rules by running small graphs on it."""
