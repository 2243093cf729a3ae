"""How a layer compiles itself on TensorFlow."""
