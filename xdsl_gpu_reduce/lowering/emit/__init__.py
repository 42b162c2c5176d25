"""Turns plans into ops, through the `Backend` interface."""
