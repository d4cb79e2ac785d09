"""A model call: sizing it, reserving it, sending it and acting on its reply."""
