"""The threads of a run: which are active, how they fault, and the trace that they leave."""
