"""What `fetch` shows of real pages, and the memory that it takes."""
