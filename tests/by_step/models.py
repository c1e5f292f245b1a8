"""Random problems with every key that is over time, as raw numbers for the oracles and as rbjax's problems."""

import numpy as np

import rbjax
from tests.timed_oracles import Model

EVERYTHING = ("P", "r", "budgets_per_arm", "terminal")


def model(seed, *, kinds=1, states=3, steps=4, coupled=False, population=None, varying=EVERYTHING, **others):
    """Its second step is a holiday."""
    random, shape = np.random.default_rng(seed), (kinds, states, 3 if coupled else 2)
    costs = random.integers(1, 5, (2, *shape)) / 2 if coupled else np.ones((1, *shape))
    costs[..., 0] = 0
    tables = {"P": random.dirichlet(np.ones(states), (steps, *shape)), "r": random.random((steps, *shape))}
    tables["budgets_per_arm"] = random.choice([0.25, 0.5, 0.75], (steps, len(costs))) * (np.arange(steps) != 1)[:, None]
    terminal = random.uniform(0, 3, shape[:2]) if "terminal" in varying else None
    fields = {"constraint": "at_most", "discount": None, "draw_start": False} | others
    by_step, first = {name: tables[name] for name in tables if name in varying}, {k: v[0] for k, v in tables.items()}
    return Model(**first, c=costs, population=population, horizon=steps, **fields, by_step=by_step, terminal=terminal)


def keys_of(model, start="uniform"):
    own, is_coupled = slice(None) if model.population else 0, len(model.c) > 1
    keys = {"axes": "sas", "population": model.population, "discount": model.discount, "start": start}
    for name, key in {"P": "transitions", "r": "rewards"}.items():
        keys |= (
            {f"{key}_by_step": model.by_step[name][:, own]}
            if name in model.by_step
            else {key: getattr(model, name)[own]}
        )
    budgets = model.by_step.get("budgets_per_arm", np.tile(model.budgets_per_arm, (model.horizon, 1)))
    if is_coupled:
        keys |= {"budgets_per_arm_by_step": budgets, "costs": model.c[:, own]}
    else:
        keys |= {"budget_fraction_by_step": budgets[:, 0], "constraint": model.constraint}
    return keys | ({} if model.terminal is None else {"terminal_rewards": model.terminal[own]})


def problem_of(model, start="uniform"):
    return (rbjax.WeaklyCoupledMDP if len(model.c) > 1 else rbjax.RestlessBandit)(**keys_of(model, start))


def seasons():
    """Twelve weeks with a holiday in the middle, in which the weather wears machines down."""
    week = np.array([
        [[0.6, 0.3, 0.1, 0], [0.9, 0.1, 0, 0]],
        [[0.05, 0.55, 0.3, 0.1], [0.5, 0.4, 0.1, 0]],
        [[0, 0.1, 0.5, 0.4], [0.4, 0.3, 0.2, 0.1]],
        [[0, 0, 0.1, 0.9], [0.15, 0.15, 0.2, 0.5]],
    ])  # fmt: skip
    weather = 0.15 * (1 + np.sin(2 * np.pi * np.arange(12) / 12))
    return rbjax.RestlessBandit(
        transitions_by_step=[(1 - each) * week + each * np.eye(4)[3] for each in weather],
        rewards=[[1, 0.9], [0.7, 0.6], [0.3, 0.25], [0, -0.05]],
        budget_fraction_by_step=[0.3] * 5 + [0, 0] + [0.3] * 5,
        terminal_rewards=[5, 2, 0, 0],
        start=0,
    )
