"""Small networks of the kernels that real models have and the random networks lack."""
