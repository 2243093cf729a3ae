"""The training protocols of Jarrett et al., such as `"U+U+"`."""
