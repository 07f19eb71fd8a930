"""The public functions, which `latpred` exports."""
