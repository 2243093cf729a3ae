"""Which images a folder, an archive or a data set holds, and their classes."""
