"""What `check` knows of the bodies that combine values in a reduction or scan."""
