"""Export to ONNX, quantization, and prediction from a bundle."""
