"""What threads hold: bits, which of them are undefined, and terms of the inputs."""
