"""Tracking people through the sweeps of a recording. Nothing here imports torch."""
