"""A model cut into stages: their files, their encoded boundaries, and checks of them."""
