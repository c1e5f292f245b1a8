"""Problems: their types, checks, files and built-in instances."""
