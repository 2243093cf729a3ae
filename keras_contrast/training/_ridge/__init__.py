"""A linear classifier in closed form."""
