"""`rbjax act`: one step of a policy on real arms, alone or as the next of a series."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rbjax import storage
from rbjax.acting.resumable import ResumableAgent
from rbjax.cli import memory_file, roster
from rbjax.cli.memory_file import START_AGAIN, Saved
from rbjax.cli.output import Unwritable, tell
from rbjax.cli.roster import Lineup, Member
from rbjax.errors import Failure, InputError, ResultWarning, seed_number
from rbjax.policies.interface import Policy
from rbjax.policies.names import BUILT_IN, LabelledPolicy, label_of, options_of
from rbjax.policies.priority import UniformRandom
from rbjax.problems import validation
from rbjax.problems.model import Problem
from rbjax.problems.names import name_of
from rbjax.problems.observed import as_stated, by_name
from rbjax.problems.start import lists_each_arm

Rows = list[dict[str, str]]


class Request(NamedTuple):
    """The `problem` with just the arms that are asked about, their `states`, and the policy with its `seed`."""

    problem: Problem
    states: np.ndarray
    label: str
    policy: Policy
    seed: int

    @classmethod
    def of(cls, problem: Problem, policy: LabelledPolicy, arms: object, seed: object) -> "Request":
        """The states are the problem's start."""
        arms = problem.arms_or_default(arms)
        problem = problem.first(arms)
        if not isinstance(problem.start, int) and not lists_each_arm(problem.start, problem, arms):
            raise InputError("act needs each arm's state. Give the table a column start, or give --start.")
        numbers = np.broadcast_to(problem.numbers_of("start", problem.start), arms)
        states = validation.states("start", numbers, arms, problem.states)
        return cls(problem, states, *policy, seed_number(seed))

    @property
    def named_states(self) -> np.ndarray:
        """Sightings go by name, since an agent's chains of beliefs may have another length."""
        return by_name(self.states, self.problem) if self.problem.hidden else self.states

    def agent(self) -> ResumableAgent:
        """At step 0."""
        return ResumableAgent(self.problem, self.policy, len(self.states), seed=self.seed)


def alone(request: Request) -> Rows:
    """For a policy that needs to know nothing of earlier steps."""
    agent = request.agent()
    step = None if isinstance(request.policy, UniformRandom) else agent.act_alone(request.named_states)
    if step is None:
        agent.act(request.named_states)  # A policy that fails in any case says why here.
        reason = f"The policy {request.label} remembers earlier steps, draws at random or plans over time"
        if request.problem.timetable.steps > 1 or request.problem.terminal_rewards is not None:
            reason = f"The policy {request.label} meets a problem that changes by step"
        raise InputError(
            f"{reason}, so it must know which step this is. Add --memory FILE, with the same file at every step."
        )
    if step.has_tie:
        _warn("Some arms tie, and the tie is broken in the same way at every call. To draw afresh, add --memory FILE.")
    return _rows(request, step.actions)


def in_series(request: Request, path: Path, deliver: Callable[[Rows], None]) -> None:
    """Takes the step after those that the file records. The file moves on only once the rows are delivered."""
    settings, table = _settings(request), roster.listed(request.problem, request.states)
    if saved := memory_file.read(path):
        _require_same_series(request, path, saved, settings, table)
        lineup = roster.lined_up(saved.roster, table, saved.checkpoint.end_of_queue)
    else:
        lineup = roster.lined_up([], table)
    agent, states = _as_first_seen(request, lineup, table).agent(), request.named_states[lineup.rows]
    if saved:
        is_same = np.array_equal(lineup.sources, np.arange(len(saved.roster)))
        try:
            agent.resume(saved.checkpoint, states, None if is_same else lineup.sources)
        except InputError as error:
            raise InputError(f"Cannot go on from {path}. {error} {START_AGAIN}") from None
    actions = agent.act(states)[np.argsort(lineup.rows)]
    checkpoint = agent.checkpoint()
    try:
        with memory_file.saving(path, Saved(settings, lineup.roster, checkpoint)):
            deliver(_rows(request, actions))
    except Unwritable as error:
        raise Failure(f"{error} {path} has not moved on, so the next call takes this step again.") from None
    tell(f"That was call {checkpoint.steps:,} of the series in {path}.")


def _settings(request: Request) -> dict[str, Any]:
    """What must stay the same in a series. The budget, and a list of individuals, need not."""
    problem, policy = as_stated(request.problem), request.policy
    chosen = {name: value for name, value in options_of(policy).items() if value is not None}
    P, r, _, _, terminal = problem.timetable
    arrays = (P, r, problem.c, problem.fractions, *([] if terminal is None else [terminal]))
    states = problem.states if problem.state_names is None else problem.state_names
    settings = {
        "policy": label_of(policy) if type(policy) in BUILT_IN.values() else request.label,
        "options": chosen,
        "seed": request.seed,
        "horizon": problem.horizon,
        "discount": problem.discount,
        "states": states if request.problem.hidden is None else {"when_active": states},
        "actions": problem.actions if problem.action_names is None else problem.action_names,
        "model": "individuals" if problem.has_individuals else roster.mark_of(*arrays),
    }
    return storage.plain(settings)


def _require_same_series(
    request: Request, path: Path, saved: Saved, settings: dict[str, Any], table: list[Member]
) -> None:
    problem = request.problem
    for name, value in settings.items():
        if saved.settings[name] != value:
            was, now = (f"{storage.to_json(each, None):.80}" for each in (saved.settings[name], value))
            raise InputError(f"{path} was made with the {name} {was}, not {now}. Use the same as before. {START_AGAIN}")
    if not roster.overlap(saved.roster, table, roster.has_ids(problem)):
        raise InputError(
            f"{path} belongs to another table: {problem.name} has none of its arms. Check both names. {START_AGAIN}"
        )
    if problem.is_timed and saved.checkpoint.steps >= problem.steps:
        raise InputError(f"All {problem.steps:,} steps of the series in {path} are over. {START_AGAIN}")
    if saved.checkpoint.leaves and not roster.has_ids(problem) and not roster.keeps_its_rows(saved.roster, table):
        raise InputError(
            f"The arms differ from those in {path}, and with no column id, {request.label} cannot tell which is which. "
            f"Put them back as they were. {START_AGAIN}"
        )


def _as_first_seen(request: Request, lineup: Lineup, table: list[Member]) -> Request:
    """In the roster's order and from each arm's first state, so that every step follows the plan of step 0."""
    problem = request.problem
    if problem.has_individuals:
        problem = problem.kinds(lineup.rows)
    if lineup.roster != [table[row] for row in lineup.rows]:
        problem = problem.replace(start=[member.first_state for member in lineup.roster])
    return request._replace(problem=problem)


def _rows(request: Request, actions: np.ndarray) -> Rows:
    problem = request.problem
    if not roster.has_ids(problem):
        _warn(f"{problem.name} has no column id, so the ids printed are row numbers. The first arm is row 0.")
    ids = problem.type_names if roster.has_ids(problem) else None
    return [
        {
            "id": name_of(ids, arm),
            "state": name_of(problem.state_names, state),
            "action": name_of(problem.action_names, action),
        }
        for arm, (state, action) in enumerate(zip(request.states, actions, strict=True))
    ]


def _warn(message: str) -> None:
    warnings.warn(message, ResultWarning, stacklevel=2)
