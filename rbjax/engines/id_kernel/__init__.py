"""The ID policy's fused step, for identical arms with one unit budget.

An arm's *code* stands for its state and its ideal action, so one word and one lookup give both of the next
(`codes`). Arms lie in *blocks* of consecutive IDs, and the blocks of any replications lie end to end in a *tile* of
fixed shape (`layout`). An arm depends only on lower IDs, and only through their number of requests, so a tile needs
nothing from outside but that number at each step.

`parts` holds the pieces of a step, and `steps` puts them together in the order that suits each device, with the same
results bit for bit. `program` runs those over a stack of tiles, and `engine` lays out and advances the batches.
"""
