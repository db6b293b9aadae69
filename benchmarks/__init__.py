"""Benchmarks beside the best peers. Each checks its results before it times them."""
