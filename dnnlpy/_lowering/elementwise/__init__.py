"""Chains of elementwise steps."""
