"""Reading frozen TensorFlow graphs."""
