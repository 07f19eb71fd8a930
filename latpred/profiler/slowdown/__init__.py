"""Learns how much a device is slowed, from reference networks that are timed in plain loops."""
