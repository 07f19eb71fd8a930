"""Timing runs, and reading the device's load, temperature and power."""
