"""The built-in policies, and the classes from which users make their own."""

from rbjax.policies.baselines import Passive, RoundRobin
from rbjax.policies.counting.count_controller import CountController
from rbjax.policies.counting.lane_rule import CountStep
from rbjax.policies.diffusion import Diffusion
from rbjax.policies.ftva import FTVA
from rbjax.policies.id import ID, RandomTiebreak
from rbjax.policies.interface import Controller, Policy
from rbjax.policies.lp_update import LPUpdate
from rbjax.policies.names import save
from rbjax.policies.planned import Planned
from rbjax.policies.priority import LPIndex, Myopic, Priority, Scoring, UniformRandom, Whittle
from rbjax.policies.set_expansion import SetExpansion, SetExpansionLPIndex
from rbjax.policies.set_optimization import SetOptimization
from rbjax.policies.step import Step, top
from rbjax.policies.two_set import TwoSet

__all__ = [
    "FTVA",
    "ID",
    "Controller",
    "CountController",
    "CountStep",
    "Diffusion",
    "LPIndex",
    "LPUpdate",
    "Myopic",
    "Passive",
    "Planned",
    "Policy",
    "Priority",
    "RandomTiebreak",
    "RoundRobin",
    "Scoring",
    "SetExpansion",
    "SetExpansionLPIndex",
    "SetOptimization",
    "Step",
    "TwoSet",
    "UniformRandom",
    "Whittle",
    "save",
    "top",
]
