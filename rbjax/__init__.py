"""Fast, exact simulation of restless bandits and weakly coupled MDPs.

Names are imported on first use, so that the command line starts at once.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_MODULES = ("indices", "instances", "plots", "policies")
_HOMES = {
    "errors": ["InputError", "ResultWarning"],
    "problems.model": ["RestlessBandit", "WeaklyCoupledMDP"],
    "files": ["load", "save"],
    "relaxation.solution": ["relax"],
    "engines.environment": ["Environment"],
    "engines.agent": ["Agent"],
    "theory.exact": ["exact_optimum", "exact_reward"],
    "theory.mean_field": ["mean_field"],
    "studies.rested": ["simulate_rested"],
    "runtime.cluster": ["join_cluster"],
    "studies.conformance": ["check_policy"],
    "studies.folder": ["load_study"],
    "studies.study_file": ["read_study"],
    "studies.traces": ["trace"],
    "studies.tuning": ["tune"],
    "theory.analysis": ["analyze"],
    "studies.running": ["simulate", "study"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted([*_MODULES, *_HOME_OF])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"rbjax.{name}")
    if name in _HOME_OF:
        return getattr(importlib.import_module(f"rbjax.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module 'rbjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
