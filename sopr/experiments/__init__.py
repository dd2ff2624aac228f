"""Metrics, the held-out protocol and the tabular study."""
