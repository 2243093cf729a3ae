"""What several models share: how they plug into Keras, and their losses."""
