"""Cuts a model file into standalone files, one for each stage."""
