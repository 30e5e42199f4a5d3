"""Task-independent plotting."""
