"""Bundles, the export to ONNX, and the back ends that run the graphs."""
