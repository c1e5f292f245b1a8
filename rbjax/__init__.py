"""Fast, exact simulation of restless bandits and weakly coupled MDPs.

Names are imported on first use, so that the command line starts at once. The imports below never run: editors and type
checkers read them, and so does this module, to learn where each name lives.
"""

import ast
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
    from rbjax.logs import from_log as from_log
    from rbjax.logs.logged import Logged as Logged
    from rbjax.problems.constructors import RestlessBandit as RestlessBandit
    from rbjax.problems.constructors import WeaklyCoupledMDP as WeaklyCoupledMDP
    from rbjax.problems.model import Problem as Problem
    from rbjax.relaxation.solution import Relaxation as Relaxation
    from rbjax.relaxation.solution import relax as relax
    from rbjax.reports.comparison import Comparison as Comparison
    from rbjax.studies.conformance import check_policy as check_policy
    from rbjax.studies.folder import load_study as load_study
    from rbjax.studies.forecasts import Forecast as Forecast
    from rbjax.studies.rested import RestedComparison as RestedComparison
    from rbjax.studies.rested import simulate_rested as simulate_rested
    from rbjax.studies.result import Result as Result
    from rbjax.studies.robustness import Robustness as Robustness
    from rbjax.studies.robustness import robustness as robustness
    from rbjax.studies.simulation import simulate as simulate
    from rbjax.studies.slack import Slack as Slack
    from rbjax.studies.slack import slack as slack
    from rbjax.studies.study import forecast as forecast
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
    _SOURCE = ast.parse(__spec__.loader.get_source(__name__))
    _IMPORTS = [node for node in ast.walk(_SOURCE) if isinstance(node, ast.ImportFrom)]
    _HOMES = {each.asname: node.module for node in _IMPORTS for each in node.names if each.asname}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rbjax' has no attribute {name!r}")
        if _HOMES[name] == __name__:
            return importlib.import_module(f"rbjax.{name}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
