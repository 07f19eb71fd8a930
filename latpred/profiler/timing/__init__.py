"""The timing protocol and the store of raw measurements."""
