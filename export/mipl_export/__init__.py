"""Checkpoints to ONNX and TensorRT, checked against PyTorch. The interface is `mipl-export` and `mipl-compare`."""
