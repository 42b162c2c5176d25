"""Chooses how to reduce. Plans are data: nothing here reads or builds an op."""
