"""Vehicle re-identification."""
