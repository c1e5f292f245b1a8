"""The control problem at N = ∞, whose least cost is the bound's slack. docs/true-gap.md derives it.

A *deviation* is how far some count of arms is from the LP's, in units of √N arms. A *class* is a kind and a state, and
there are C of them. An action's *loss* is its reduced cost. A *push* takes an action that the LP does not use, or
leaves a tight budget unspent. A *mode* is an eigenvector of the local control. Vectors are rows, and multiply matrices
from the left.
"""
