"""Fast, exact simulation of restless bandits and weakly coupled MDPs.

Names are imported on first use, so that the command line starts at once. Editors and type checkers read the imports
below, and a test keeps them equal to the table that is used at run time.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from rbjax import indices as indices
    from rbjax import instances as instances
    from rbjax import plots as plots
    from rbjax import policies as policies
    from rbjax.acting.actor import Actor as Actor
    from rbjax.acting.agent import Agent as Agent
    from rbjax.acting.environment import Environment as Environment
    from rbjax.engines.observers import Move as Move
    from rbjax.engines.observers import Observer as Observer
    from rbjax.errors import Impossible as Impossible
    from rbjax.errors import InputError as InputError
    from rbjax.errors import OutOfMemory as OutOfMemory
    from rbjax.errors import ResultWarning as ResultWarning
    from rbjax.estimation.estimates import Estimate as Estimate
    from rbjax.files import load as load
    from rbjax.files import save as save
    from rbjax.files import sweep as sweep
    from rbjax.problems.constructors import RestlessBandit as RestlessBandit
    from rbjax.problems.constructors import WeaklyCoupledMDP as WeaklyCoupledMDP
    from rbjax.problems.model import Problem as Problem
    from rbjax.relaxation.solution import Relaxation as Relaxation
    from rbjax.relaxation.solution import relax as relax
    from rbjax.reports.comparison import Comparison as Comparison
    from rbjax.studies.conformance import check_policy as check_policy
    from rbjax.studies.folder import load_study as load_study
    from rbjax.studies.rested import RestedComparison as RestedComparison
    from rbjax.studies.rested import simulate_rested as simulate_rested
    from rbjax.studies.result import Result as Result
    from rbjax.studies.simulation import simulate as simulate
    from rbjax.studies.study import study as study
    from rbjax.studies.study_file import read_study as read_study
    from rbjax.studies.study_result import Study as Study
    from rbjax.studies.traces import Trace as Trace
    from rbjax.studies.traces import trace as trace
    from rbjax.studies.tuning import Tuning as Tuning
    from rbjax.studies.tuning import tune as tune
    from rbjax.theory.analysis import Analysis as Analysis
    from rbjax.theory.analysis import analyze as analyze
    from rbjax.theory.exact import exact_optimum as exact_optimum
    from rbjax.theory.exact import exact_reward as exact_reward
    from rbjax.theory.limit import Limit as Limit
    from rbjax.theory.limit import limit as limit
    from rbjax.theory.mean_field import MeanField as MeanField
    from rbjax.theory.mean_field import mean_field as mean_field
else:
    _MODULES = ["indices", "instances", "plots", "policies"]
    _HOMES = {
        "acting.actor": ["Actor"],
        "acting.agent": ["Agent"],
        "acting.environment": ["Environment"],
        "engines.observers": ["Move", "Observer"],
        "errors": ["Impossible", "InputError", "OutOfMemory", "ResultWarning"],
        "estimation.estimates": ["Estimate"],
        "files": ["load", "save", "sweep"],
        "problems.constructors": ["RestlessBandit", "WeaklyCoupledMDP"],
        "problems.model": ["Problem"],
        "relaxation.solution": ["Relaxation", "relax"],
        "reports.comparison": ["Comparison"],
        "studies.conformance": ["check_policy"],
        "studies.folder": ["load_study"],
        "studies.rested": ["RestedComparison", "simulate_rested"],
        "studies.result": ["Result"],
        "studies.simulation": ["simulate"],
        "studies.study": ["study"],
        "studies.study_file": ["read_study"],
        "studies.study_result": ["Study"],
        "studies.traces": ["Trace", "trace"],
        "studies.tuning": ["Tuning", "tune"],
        "theory.analysis": ["Analysis", "analyze"],
        "theory.exact": ["exact_optimum", "exact_reward"],
        "theory.limit": ["Limit", "limit"],
        "theory.mean_field": ["MeanField", "mean_field"],
    }
    _HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
    __all__ = sorted([*_MODULES, *_HOME_OF])

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"rbjax.{name}")
        if name in _HOME_OF:
            return getattr(importlib.import_module(f"rbjax.{_HOME_OF[name]}"), name)
        raise AttributeError(f"module 'rbjax' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
