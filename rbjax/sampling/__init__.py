"""Random words, and the draws that are made from them."""
