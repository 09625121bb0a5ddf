"""Task graphs, and running one against its checkpoint."""
