"""Data sets and the shifts applied to them."""
