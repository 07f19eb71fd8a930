"""Runs a plan: cuts the model, starts the workers, streams frames and plans again."""
