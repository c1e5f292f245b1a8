"""Tables and figures, made from the plain rows of a study."""
