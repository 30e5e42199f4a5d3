"""Converting a JAX function to an ONNX file, and verifying that file against it."""
