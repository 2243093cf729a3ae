"""From the bytes of a file to pixels in [0, 1]."""
