"""From the records of replications to estimates, with their error bars and checks."""
