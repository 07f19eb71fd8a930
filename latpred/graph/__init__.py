"""The format-free graph, its operators and its builder."""
