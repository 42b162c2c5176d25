"""The ops in which threads read each other's registers."""
