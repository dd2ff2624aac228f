"""The classic off-policy estimators, which need no labels."""
