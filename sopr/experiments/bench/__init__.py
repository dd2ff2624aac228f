"""The benchmark: methods × tasks × seeds."""
