"""One reader or writer for each model file format."""
