"""The configuration schema and override parsing."""
