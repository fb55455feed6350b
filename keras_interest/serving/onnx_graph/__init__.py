"""The graph of an ONNX export."""
