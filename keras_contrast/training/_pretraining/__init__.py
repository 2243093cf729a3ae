"""Learning a model's layers one after another, without labels."""
