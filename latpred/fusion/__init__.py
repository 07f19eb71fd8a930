"""Probes reveal fusion rules, and the rules group a graph's layers into kernels."""
