"""The single-arm LP and the Markov chains that its policy induces."""
