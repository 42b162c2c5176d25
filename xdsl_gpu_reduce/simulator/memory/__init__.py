"""Buffers and memrefs, with race detection."""
