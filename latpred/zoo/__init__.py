"""Well-known architectures and random networks, made with the builder."""
