"""Simulation of a count rule on the numbers of arms in each class, at a cost that does not depend on N."""
