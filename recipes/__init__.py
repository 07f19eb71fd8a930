"""Programs that rebuild the profiles in `profiles/`."""
