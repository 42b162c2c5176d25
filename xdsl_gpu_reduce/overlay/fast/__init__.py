"""Quicker ways to what xDSL does for each op. A lowered module has tens of thousands."""
