"""The coordinator's side of the workers: starting, reaching and timing them."""
