"""Simulation with one array entry for each arm: the engine for any controller, and the tools that step single arms."""
