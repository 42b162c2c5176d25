"""The `vector` dialect. A vector of any rank is held flat, in row-major order."""
