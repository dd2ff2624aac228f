"""SOPR-T: supervised off-policy ranking with a hierarchical Transformer."""
