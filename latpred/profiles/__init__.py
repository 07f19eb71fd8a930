"""Targets, their profiles and files, and predicting from a profile."""
