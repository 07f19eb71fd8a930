"""From whatever a user calls a model to a graph."""
