"""The `hybrid` engine: the ID policy in O(√N) a step, exactly. docs/hybrid.md has the proof.

Arms that have never been refused follow the single-arm policy and stay exchangeable, so the `bulk` of low IDs is held
as counts. The *tail* is held arm by arm, and needs only what the bulk spends. If the cut would reach the bulk, arms are
drawn from it at random, without replacement, and put in front of the tail until the rest fits.

The tail of a restless bandit with identical arms runs on the ID kernel. `tail` takes kinds of arm, and any actions and
budgets. `sizes` says where the bulk ends, and `controls` gives functions of its spending whose means are known.
"""
