"""Time and memory of every feature, as ratios within one run."""
