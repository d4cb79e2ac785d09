"""A request becomes wire bytes, and a reply becomes content and usage."""
