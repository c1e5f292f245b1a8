"""What is being maximised, and how each objective is bounded, measured and checked."""
