"""Allocation indices (Gittins, Glazebrook and Weber, *Multi-armed Bandit Allocation Indices*, 2nd edition)."""

from rbjax.indices.chains import Indices, gittins, lp, whittle
from rbjax.indices.classic import gold_mining, scheduling, search
from rbjax.indices.posteriors import bernoulli_gittins, normal_gittins
from rbjax.indices.research import preemptive_research, preemptive_research_index, research

__all__ = [
    "Indices",
    "bernoulli_gittins",
    "gittins",
    "gold_mining",
    "lp",
    "normal_gittins",
    "preemptive_research",
    "preemptive_research_index",
    "research",
    "scheduling",
    "search",
    "whittle",
]
