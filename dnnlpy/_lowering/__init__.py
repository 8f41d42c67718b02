"""Rewrites operations on any views into the few forms in which oneDNN is right and fast."""
