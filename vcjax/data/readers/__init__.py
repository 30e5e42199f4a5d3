"""Dataset readers, one module per file format. `layouts.read_path` selects the reader for a path."""
