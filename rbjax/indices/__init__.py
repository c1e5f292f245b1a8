"""Allocation indices (Gittins, Glazebrook and Weber, *Multi-armed Bandit Allocation Indices*, 2nd edition)."""

from rbjax.indices.chains import Indices, gittins, lp, whittle
from rbjax.indices.classic import Allocation, gold_mining, scheduling, search
from rbjax.indices.posteriors import BoundedIndices, bernoulli_gittins, normal_gittins
from rbjax.indices.research import ResearchPlan, preemptive_research, preemptive_research_index, research

__all__ = [
    "Allocation",
    "BoundedIndices",
    "Indices",
    "ResearchPlan",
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
