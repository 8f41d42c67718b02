"""Plain values that every layer shares. Nothing here calls oneDNN."""
