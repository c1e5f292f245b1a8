"""The calls that users make, such as `simulate` and `study`, and their results."""
