"""Reading, writing and slicing ONNX models."""
