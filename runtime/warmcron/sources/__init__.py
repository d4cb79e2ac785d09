"""What is read before the model is called, and what of it is new."""
