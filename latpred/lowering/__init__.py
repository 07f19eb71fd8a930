"""Rewrites a graph for a runtime that reads another file format, as a converter would."""
