"""Models in several ONNX files: an encoder, and a decoder that attends to what it gives."""
