"""A stand-in for the engines, for surveys that need thousands of results.

It runs a priority policy on identical arms with one draw a step, where the engines make one for each state, action and
next state. Its records have the same law as theirs.
"""

from collections import defaultdict

import numpy as np

from rbjax.engines import driver
from rbjax.engines.interface import Batch, Call
from rbjax.engines.jobs import Job, Records, packed
from rbjax.engines.worker import Worker
from rbjax.objectives.choice import objective_of, setup_for
from rbjax.sampling import alias
from rbjax.sampling.enumeration import compositions, multinomial_laws
from rbjax.schedule import Schedule

_LANES = 8192


def rows_of(problem, scores, counts):
    """[lanes, S·2]: the arms by state and action, given `counts` [lanes, S]. No two `scores` may tie."""
    assert len(set(scores)) == len(scores)
    rows, room = np.zeros((problem.states, 2, len(counts)), np.int64), int(problem.budgets(counts[0].sum())[0])
    for state in np.argsort(-scores):
        active = np.minimum(counts[:, state], room) * (problem.spends_exactly or scores[state] >= 0)
        rows[state], room = (counts[:, state] - active, active), room - active
    return rows.reshape(-1, len(counts)).T


class FewArms:
    """Lists every vector of counts, with an alias table of the next. A lane's place is its vector's number."""

    def __init__(self, problem, scores, arms):
        self.vectors = compositions(arms, problem.states)
        self.table = rows_of(problem, scores, self.vectors).copy()
        self.moves = alias.alias_table(multinomial_laws(self.table, problem.transitions.reshape(-1, problem.states)))
        self.numbers = {tuple(vector): number for number, vector in enumerate(self.vectors.tolist())}

    def place(self, counts):
        return np.array([self.numbers[tuple(vector)] for vector in counts.tolist()], np.uint32)

    def rows(self, places):
        return self.table.take(places, axis=0)

    def move(self, places, rows, rng):
        words, last = rng.integers(2**32, size=len(places), dtype=np.uint32), np.uint32(self.moves.shape[1] - 1)
        entries = self.moves.take(places * (last + 1) + (words & last))
        return (np.minimum(words | last, entries) ^ ~words) & last


class TwoStates:
    """Any number of arms. A lane's place is how many are in state 1."""

    def __init__(self, problem, scores, arms):
        self.problem, self.scores, self.arms = problem, scores, arms
        chances = problem.transitions[..., 1].ravel()
        self.alike = {chance: np.flatnonzero(chances == chance) for chance in set(chances) - {0}}

    def place(self, counts):
        return counts[:, 1]

    def rows(self, places):
        return rows_of(self.problem, self.scores, np.stack([self.arms - places, places]).T)

    def move(self, places, rows, rng):
        arms = {chance: rows.T[columns].sum(axis=0) for chance, columns in self.alike.items()}
        return sum(each if chance == 1 else rng.binomial(each, chance) for chance, each in arms.items())


class _Lanes(Batch):
    def __init__(self, jobs, chain, rng):
        super().__init__(jobs, Worker(None, Schedule()))
        self.chain, self.rng = chain, rng

    def begin(self):
        starts = self.each(lambda run: run.setup.start.distribution[0])
        self.places = self.chain.place(self.rng.multinomial(self.run.arms, starts))

    def advance(self, phase):
        visits, before = np.zeros_like(self.chain.rows(self.places)), self.histogram()
        for _ in range(phase.steps):
            visits += (rows := self.chain.rows(self.places))
            self.places = self.chain.move(self.places, rows, self.rng)
        return Call(self, phase, (visits[None], (before - self.histogram())[None]))

    def totals(self, step, tally):
        return self.setup.payoff_tables.of_counts(step, *tally)

    def histogram(self):
        return self.chain.rows(self.places).reshape(self.count, -1, 2).sum(axis=-1)


class ChainRunner:
    """Serves long-run jobs as a `Runner` does. `policy` is a `Scoring`, and `seed` takes the place of the runs' own."""

    def __init__(self, problem, policy, arms, seed=0):
        scores = np.asarray(policy.state_scores(problem))
        self.chain = (TwoStates if problem.states == 2 else FewArms)(problem, scores, arms)
        self.rng, self.made = np.random.default_rng(seed), defaultdict(list)

    def fetch(self, jobs):
        by_length = defaultdict(list)
        for job in jobs:
            if missing := job.replications[sum(part.replications for part in self.made[job.run]) :]:
                by_length[job.run.burn_in, job.run.windows].append(Job(job.run, missing))
        for batch in (batch for alike in by_length.values() for batch in packed(alike, _LANES)):
            for job, records in zip(batch, driver.complete(_Lanes(batch, self.chain, self.rng)), strict=True):
                self.made[job.run].append(records)
        return [Records.joined(self.made[job.run]).between(0, job.replications.stop) for job in jobs]


def measured_together(problem, policy, arms, options, runner):
    """What `simulate` would measure with each of the settings in `options`. Their jobs share batches."""
    objective, setup = objective_of(problem), setup_for(problem, policy, arms)
    askers = [objective.measure(objective.first_run(setup, arms, each), each) for each in options]
    asked, results = {asker: next(asker) for asker in askers}, {}
    while asked:
        # The shortest first, so that those that lag catch up and share the long batches.
        shortest = min(jobs[0].run.burn_in for jobs in asked.values())
        served = {asker: jobs for asker, jobs in asked.items() if jobs[0].run.burn_in == shortest}
        records = iter(runner.fetch([job for jobs in served.values() for job in jobs]))
        for asker, jobs in served.items():
            try:
                asked[asker] = asker.send([next(records) for _ in jobs])
            except StopIteration as end:
                results[asker] = end.value
                del asked[asker]
    return [results[asker] for asker in askers]
