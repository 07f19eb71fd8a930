"""The worker of a running pipeline. Beside the agent's own needs, it takes only pyzmq."""
