"""The `Policy` protocol, one loader a format, and labels."""
