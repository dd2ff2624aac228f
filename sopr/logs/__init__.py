"""`Log`, and one reader a format."""
