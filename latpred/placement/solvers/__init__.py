"""One file for each way to search. They see only numbers, and share one `Search`."""
