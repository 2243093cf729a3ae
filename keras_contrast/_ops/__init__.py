"""Stateless tensor functions. Images are `(batch, height, width, channels)`."""
