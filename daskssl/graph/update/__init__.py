"""Updates a stored graph with new, changed and removed rows or edges."""
