"""Devices, and ONNX sessions on them."""
