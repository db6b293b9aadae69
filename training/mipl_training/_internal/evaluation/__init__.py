"""The protocol of repeated splits, its statistics and its report."""
