"""The `per_arm` engine's fast path for individuals on a CPU, under the ID policy or a priority policy.

Arrays are [arms, lanes], so that the replications of one arm lie side by side and share its tables while those are in
cache. It draws the same words for the same purposes as the general path, and gives the same results bit for bit.

`codes` numbers an arm's state and action, and lays the tables out by those numbers. `prefix` and `ranking` choose the
actions for the two kinds of policy. `program` moves the arms, `measuring` adds up their payoffs, and `engine` drives
it all.
"""
