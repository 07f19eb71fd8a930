"""What would make a model faster, each change priced by a second prediction."""
