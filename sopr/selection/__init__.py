"""Choosing a method, the `Ranking` result and the saved ranker."""
