"""Training the policies that the benchmark ranks."""
