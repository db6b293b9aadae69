"""`mipl-serve`: a warm model behind the Open Inference Protocol. See docs/serving.md."""
