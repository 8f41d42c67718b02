"""Plans: lists of kernel, loop and NumPy steps over views, with their memory and their cache."""
