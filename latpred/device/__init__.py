"""Devices, the transports that reach them, and the agent that runs on them."""
