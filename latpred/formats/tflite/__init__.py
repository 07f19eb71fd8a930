"""Reading, writing and slicing TFLite files."""
