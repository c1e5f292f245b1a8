"""A problem as someone sees it who has only a model of its arms."""

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import beliefs, observed
from rbjax.problems.model import Problem
from rbjax.problems.names import BAD_THEN_GOOD, Names
from rbjax.problems.timetable import Timetable


def as_believed(problem: Problem, model: Problem) -> Problem:
    """`problem`, with the arms of `model` in place of its own."""
    believed = _with_arms_of(model, observed.as_stated(problem))
    if problem.hidden:
        believed = believed._with(**observed.on_beliefs(believed, beliefs.ages_in(problem.states)))
    return believed._with(start=problem.start, start_distribution=problem.start_distribution)


def ages_believed(model: Problem, problem: Problem) -> int:
    """For the model's beliefs about the problem's arms, which may last longer than the true ones."""
    if problem.hidden is None:
        return 0
    hidden = observed.hidden_of(_with_arms_of(model, observed.as_stated(problem)))
    first = np.ones(problem.states) if problem.start_distribution is None else problem.start_distribution.sum(axis=0)
    assert problem.state_names is not None
    return observed.ages_needed(hidden, problem.fractions, problem.horizon, problem.state_names[first > 0])


def _with_arms_of(model: Problem, problem: Problem) -> Problem:
    model = observed.as_stated(model)
    try:
        kinds, states, actions = _kinds(model, problem), _states(model, problem), _actions(model, problem)
        objective = model if model.is_timed else problem
        budgets = _budgets(problem, objective.horizon)
    except InputError as error:
        raise InputError(f"The model {model.name} does not fit {problem.name}: {error}") from None

    by_state = np.ix_(kinds, states)
    by_action, by_move = np.ix_(kinds, states, actions), np.ix_(kinds, states, actions, states)
    P, r, _, _, terminal = model.timetable
    P, r = np.array([each[by_move] for each in P]), np.array([each[by_action] for each in r])
    timetable = Timetable(P, r, budgets, problem.timetable.whole, None if terminal is None else terminal[by_state])
    flags = {"available": _unless_all(model.available, by_action), "has_state": _unless_all(model.has_state, by_state)}
    if flags["available"] is not None and problem.spends_exactly:
        raise InputError(f"The model {model.name} has unavailable actions, so it cannot keep the constraint exactly.")
    timing = {"horizon": objective.horizon, "discount": objective.discount}
    return problem._with(timetable=timetable, **flags, **timing, name=model.name, solutions=model.solutions)


def _unless_all(flags: np.ndarray | None, places: tuple[np.ndarray, ...]) -> np.ndarray | None:
    return None if flags is None or flags[places].all() else flags[places]


def _budgets(problem: Problem, horizon: int | None) -> np.ndarray:
    if len(problem.timetable.b) > 1 and horizon != problem.horizon:
        raise InputError("the budget changes by step, so both need the same horizon. Give the model that horizon.")
    return problem.timetable.b


def _kinds(model: Problem, problem: Problem) -> np.ndarray:
    """For each of the problem's kinds, the model's. One kind stands for all, and a type for its group."""
    if model.population is None:
        return np.zeros(problem.types, int)
    by_group = model.has_shares and problem.has_individuals and problem.groups is not None
    if by_group and model.type_names is None:
        return _places("group", np.arange(model.types).astype(str), problem.groups)
    if model.type_names is not None and (by_group or problem.type_names is not None):
        return _places(
            "group" if by_group else "kind of arm", model.type_names, problem.groups if by_group else problem.type_names
        )
    if model.type_names is None and _are_numbered(problem.type_names, model.types):
        return _places("kind of arm", np.arange(model.types).astype(str), problem.type_names)
    if problem.type_names is None and _are_numbered(model.type_names, problem.individuals_listed or problem.types):
        return _places("kind of arm", model.type_names, np.arange(problem.types).astype(str))
    if model.types != (listed := problem.individuals_listed or problem.types):
        raise InputError(
            f"it has {model.types:,} kinds of arm, not {listed:,}. Use a model of identical arms, or one with the same "
            "kinds, or give both the same type_names."
        )
    return np.arange(problem.types)


def _are_numbered(names: Names, count: int) -> bool:
    """Whether they are among 0, 1, 2, …, which are also the names of so many things that have none."""
    return names is not None and bool(np.isin(names, np.arange(count).astype(str)).all())


def _states(model: Problem, problem: Problem) -> np.ndarray:
    if model.states != problem.states:
        raise InputError(f"it has {model.states:,} states, not {problem.states:,}. Give both the same states.")
    if model.state_names is None and _are_numbered(problem.state_names, model.states):
        return _places("state", np.arange(model.states).astype(str), problem.state_names)
    if problem.state_names is None and _are_numbered(model.state_names, problem.states):
        return _places("state", model.state_names, np.arange(problem.states).astype(str))
    if model.state_names is None or problem.state_names is None or _are_bad_and_good(model, problem):
        return np.arange(problem.states)
    return _places("state", model.state_names, problem.state_names)


def _are_bad_and_good(*problems: Problem) -> bool:
    """Whether each has two states, in that order, under one of the usual pairs of names."""
    listed = (map(str, np.ravel(np.array(each.state_names))) for each in problems)
    return all([name.casefold() for name in names] in BAD_THEN_GOOD for names in listed)


def _actions(model: Problem, problem: Problem) -> np.ndarray:
    """Two that have other names are passive and active, whatever they are called."""
    if model.actions != problem.actions:
        raise InputError(f"it has {model.actions:,} actions, not {problem.actions:,}. Give both the same actions.")
    if model.action_names is None or problem.action_names is None:
        return np.arange(problem.actions)
    if model.actions == 2 and model.action_names[0].casefold() != problem.action_names[1].casefold():
        return np.arange(problem.actions)
    if (places := _places("action", model.action_names, problem.action_names))[0]:
        raise InputError(
            f"its passive action is {model.action_names[0]}, not {problem.action_names[0]}. List that first."
        )
    return places


def _places(what: str, known: Names, wanted: Names) -> np.ndarray:
    """Where each of the names that are `wanted` stands among those that are `known`, in any letter case."""
    assert known is not None and wanted is not None
    if np.array_equal(known, wanted):
        return np.arange(len(known))
    numbered = list(enumerate(known.tolist()))
    places = {name.strip().casefold(): place for place, name in numbered} | {name: place for place, name in numbered}
    found = np.array([places.get(name, places.get(name.strip().casefold(), -1)) for name in wanted.tolist()])
    if (found < 0).any():
        raise InputError(f"it has no {what} called {str(wanted[found.argmin()])!r}. Give both the same names.")
    return found
