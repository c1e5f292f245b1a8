"""The output of `rbjax index`, as data and as text."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rbjax import files, indices
from rbjax.errors import InputError, whole_number
from rbjax.indices.problems import whittle_of
from rbjax.problems.model import Problem, require_bandit
from rbjax.problems.names import Names, name_of

KINDS = ("whittle", "gittins", "lp")
POSTERIORS = ("bernoulli", "normal")

Output = tuple[dict[str, Any], str]


def posterior(name: str, discount: Any, size: Any) -> Output:
    """The table of Gittins indices for one of `POSTERIORS`."""
    counts = np.arange(1, whole_number("size", size, 1, 300) + 1)
    if name == "bernoulli":
        table = indices.bernoulli_gittins(counts[:, None], counts, discount)
        heading = "Beta(a, b), with a = 1 + wins (rows) and b = 1 + losses (columns)"
        lines = ["    " + "".join(f"{b:>9}" for b in counts)]
    else:
        table = indices.normal_gittins(counts, discount)
        heading = "mean 0 and variance 1, by observations n"
        lines = []
    for count, row in zip(counts, table.values, strict=True):
        lines.append(f"{count:>4}" + "".join(f"{value:9.5f}" for value in np.ravel(row)))
    title = f"Gittins indices per pull at discount {discount}, within {table.error.max():.1g}: {heading}"
    data = {"kind": "gittins", "discount": float(discount), "indices": table.values}
    data |= {"error": table.error, "indexable": True}
    return data, "\n".join([title, *lines])


def of_problem(source: str, load: Callable[[], Problem], kind: str, discount: Any) -> Output:
    """The index of one of `KINDS` in each state. `source` may hold only a chain, so `load` is called if need be."""
    if kind == "gittins":
        discount = discount or 0.9
        return _shown(kind, discount, indices.gittins(*_chain(source, load), discount))
    if kind == "lp" and discount is not None:
        raise InputError("The LP index takes its discount from the problem. Give it as --set discount=....")
    problem = load()
    discount = discount or problem.discount or 1
    if kind == "lp":
        return _shown(kind, discount, indices.lp(problem), problem.state_names, by_step=problem.is_timed)
    require_bandit(problem, "The Whittle index", remedy="Use analyze for its prices.")
    return _shown(kind, discount, whittle_of(problem, discount), problem.state_names)


def _shown(
    kind: str, discount: Any, result: indices.Indices, state_names: Names = None, by_step: bool = False
) -> Output:
    axes = "step and " * by_step + "kind and " * (result.values.ndim > 1 + by_step)
    lines = [f"{kind} index at discount {discount}, by {axes}state"]
    for (*others, state), value in np.ndenumerate(result.values):
        if not np.isnan(value):
            lines.append(f"  {' '.join([*map(str, others), name_of(state_names, state)]):<8} {value:.8g}")
    # JSON has no infinity, and null would lose its sign.
    values = np.where(np.isinf(result.values), result.values.astype(str), result.values.astype(object))
    data = {"kind": kind, "discount": float(discount), "indices": values, "indexable": bool(np.all(result.indexable))}
    data |= {"breaking_state": result.breaking_state, "message": result.message}
    return data, "\n".join([*lines, *filter(None, [result.message])])


def _chain(source: str, load: Callable[[], Problem]) -> tuple[Any, Any]:
    """A file with only a chain's transitions and rewards, or else what a problem's arm does when active."""
    if Path(source).suffix.lower() in files.SAVED_AS:
        data = {key.lower(): value for key, value in files.read(Path(source).expanduser()).items()}
        if set(data) == {"transitions", "rewards"}:
            return data["transitions"], data["rewards"]
    problem = load()
    if problem.actions != 2:
        raise InputError(f"The Gittins index needs a chain or two actions, and {problem.name} has {problem.actions}.")
    return problem.transitions[..., 1, :], problem.rewards[..., 1]
