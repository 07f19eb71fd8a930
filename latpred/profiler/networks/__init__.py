"""Generates the networks that the profiler measures."""
