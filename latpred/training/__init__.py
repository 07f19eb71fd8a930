"""Split and federated training, and its planner."""
