"""Makes the images and PDFs that tools return fit for a model."""
