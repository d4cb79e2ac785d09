"""The time and memory that images and PDFs take."""
