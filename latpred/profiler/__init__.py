"""What to measure within a time budget, and how well the result predicts."""
