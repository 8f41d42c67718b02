"""NumPy arrays in and out. Each call becomes an operation, and each operation a cached plan."""
