"""The built-in policies, and the classes from which users make their own."""

from rbjax.policies.ftva import FTVA
from rbjax.policies.id import ID, RandomTiebreak
from rbjax.policies.interface import Controller, Policy
from rbjax.policies.names import save
from rbjax.policies.priority import LPIndex, Myopic, Priority, Scoring, UniformRandom, Whittle
from rbjax.policies.set_expansion import SetExpansion, SetExpansionLPIndex
from rbjax.policies.step import Step

__all__ = [
    "FTVA",
    "ID",
    "Controller",
    "LPIndex",
    "Myopic",
    "Policy",
    "Priority",
    "RandomTiebreak",
    "Scoring",
    "SetExpansion",
    "SetExpansionLPIndex",
    "Step",
    "UniformRandom",
    "Whittle",
    "save",
]
