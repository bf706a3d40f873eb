"""Readers of the detections that `predict --boxes` takes."""
