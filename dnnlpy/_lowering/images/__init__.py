"""Pooling, resizing and the normalizations of images."""
