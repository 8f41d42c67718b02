"""oneDNN's own model as Python objects: descriptors, memory and primitives."""
