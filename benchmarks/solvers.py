"""Indices beside markovianbandit-pkg, and the decomposed LP beside the direct one."""

import multiprocessing

import numpy as np

import rbjax
from benchmarks.rows import Row, race, seconds_of
from rbjax.relaxation.certificate import certify
from rbjax.relaxation.components import end_components
from rbjax.relaxation.decomposition import solve_decomposed
from rbjax.relaxation.programs import solve_direct

with np.errstate():  # The package sets NumPy to raise on import.
    import markovianbandit


def peer(transitions, rewards):
    for P, r in zip(transitions, rewards, strict=True):
        arm = markovianbandit.restless_bandit_from_P0P1_R0R1(P[:, 0], P[:, 1], r[:, 0], r[:, 1])
        arm.whittle_indices(check_indexability=True)


def indices():
    for arms, states, target in ((1, 10, 1), (1, 137, 1), (1, 1000, 2), (1, 2000, 2), (10_000, 10, 10)):
        problem = rbjax.instances.heterogeneous(arms, states, actions=2, budgets=1)
        P, r = problem.P, problem.r
        ours, theirs = race(
            lambda P=P, r=r: rbjax.indices.whittle(P, r),
            lambda P=P, r=r: peer(P, r),
            repeats=30 if P.size < 10**5 else 3,
        )
        yield Row(f"Whittle, {arms:,} × S = {states:,}", ours, "markovianbandit", theirs, target)


def solving(problem, method):
    return seconds_of(lambda: certify(problem, problem, end_components(problem.P).staying, *method(problem)))


def lp():
    rbjax.relax(rbjax.load("typed"))
    for states in (100, 500):
        dense = rbjax.load("dirichlet", states=states, seed=11)
        yield Row(
            f"dense S = {states}", seconds_of(lambda p=dense: rbjax.relax(p)), "direct", solving(dense, solve_direct), 0
        )
    many = rbjax.load("heterogeneous", arms=10**5)
    decomposed = solving(many.first(10**4), solve_decomposed)
    few = many.first(1000)
    yield Row("1e3 distinct arms", solving(few, solve_decomposed), "direct", solving(few, solve_direct), 0)
    direct = multiprocessing.get_context("spawn").Process(target=solving, args=(many.first(10**4), solve_direct))
    direct.start()
    waited = seconds_of(lambda: direct.join(30 * decomposed))
    yield Row("1e4 distinct arms", decomposed, "direct" + ", stopped unfinished" * direct.is_alive(), waited, 10)
    direct.kill()
    yield Row("1e5 distinct arms", solving(many, solve_decomposed), "1e4 arms", decomposed, 1 / 15)
