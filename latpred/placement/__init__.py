"""Clusters, placement problems, their cost, and the solvers."""
