"""The ID policy for identical arms."""
