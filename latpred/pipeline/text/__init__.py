"""Generating text with a split language model."""
