"""How a variant gets a sample: from a list of steps on a stored image, or from a user's Dataset."""
