"""Comparison of a predicted dataset with its ground truth, for `view --truth`."""
