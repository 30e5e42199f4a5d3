"""File and directory names derived from labels."""

import re


def slugify(text: str) -> str:
    """Return `text` in lowercase, with each run of non-alphanumeric characters replaced by one hyphen."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
