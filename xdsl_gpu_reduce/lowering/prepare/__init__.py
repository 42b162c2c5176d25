"""IR to IR: afterwards all threads reach each reduction, or the mask of those that do is known."""
