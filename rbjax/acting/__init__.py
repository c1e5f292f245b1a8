"""Policies and arms that users step themselves: on real arms, or in a loop of their own."""
