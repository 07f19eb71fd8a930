"""The messages between latpred and its agent, and how they are framed."""
