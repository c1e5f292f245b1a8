"""A run's signature: two runs may be pooled just when theirs are equal."""

import hashlib
import uuid
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, cast

import jax
import numpy as np

from rbjax.engines.jobs import Run
from rbjax.engines.observing import traced_observer
from rbjax.engines.per_arm.engine import traced_controller
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.policies.interface import FROM_THE_PROBLEM, build_note_of, is_built_in, is_random_key
from rbjax.runtime.contents import digest_of
from rbjax.sampling.streams import GENERATOR

# Raise this with any change to what a seed gives. Saved results still open, but are not extended.
STREAMS_VERSION = 3


def signature(run: Run) -> str:
    """A hash of all that is known to decide a run's replications. If the run `is_opaque`, that is not all."""
    code = (traced_controller(run).digest, *(_observer(run, label) for label in run.setup.observers))
    phases, wanted = (run.burn_in, run.windows, run.weights, run.averages), run.wanted
    parts = (GENERATOR, STREAMS_VERSION, identity(run.setup), code, run.arms, run.engine.name, run.seed, phases, wanted)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _observer(run: Run, label: str) -> str:
    code = run.setup.derived(traced_observer, label, run.arms)
    return code.digest + (run.setup.derived(_reachable, label) if code.opaque else "")


def is_opaque(run: Run) -> bool:
    """Whether the run's controller calls out to code that cannot be traced, as through `jax.pure_callback`."""
    return traced_controller(run).opaque


def with_replay(name: str, setup: Setup, replayed: np.ndarray) -> str:
    """The signature of an opaque run, which is also known by all that its code can reach, and by what a replay gave."""
    return _digest([replayed], repr((name, setup.label, setup.derived(_reachable))))[:32]


@same_from_any_start
def _reachable(setup: Setup, observer: str | None = None) -> str:
    """From the controller, or else from that observer. If that cannot be told, it is taken for a new one."""
    return digest_of(setup.observers[observer] if observer else setup.controller) or uuid.uuid4().hex


def identity(setup: Setup) -> tuple[str, str, str]:
    """The problem, the controller's numbers and the start. A user's controller also has its traced code."""
    return setup.derived(_problem), setup.derived(_controller), setup.derived(_start)


@same_from_any_start
def _problem(setup: Setup) -> str:
    problem, shares = setup.problem, setup.problem.start_distribution
    # Rough prices may differ between machines by more than their last bits.
    rough = _digest([setup.guide.prices.astype(np.float32)], "") if setup.guide.is_rough else ""
    return (problem if shares is None else problem.starting_from(_rounded(shares))).fingerprint + rough


def _start(setup: Setup) -> str:
    start = setup.start
    if start.states is not None:
        return _digest([start.states], start.name)
    chances = start.distribution if start.is_given_distribution else _rounded(start.distribution)
    return _digest([chances, start.is_dealt], start.name)


@same_from_any_start
def _controller(setup: Setup) -> str:
    controller = setup.controller
    if is_built_in(controller):
        static = [(name, value) for name, value in vars(controller).items() if isinstance(value, bool | int)]
        traced = [each for each in fields(cast(Any, controller)) if not each.metadata.get("static")]
        checked = [each.name for each in traced if each.metadata != FROM_THE_PROBLEM]
        numbers = jax.tree.leaves([getattr(controller, name) for name in checked])
        # The other fields follow from the model that it was built on, which need not be the problem.
        note = build_note_of(controller)
        model = note.fingerprint if note and note.fingerprint != setup.problem.fingerprint else ""
        return _digest(map(_rounded, numbers), f"{static}{model}")
    arrays = [jax.random.key_data(leaf) if is_random_key(leaf) else leaf for leaf in jax.tree.leaves(controller)]
    return _digest([*arrays, _rounded(setup.policy_by_step)], type(controller).__name__)


def _rounded(values: Any) -> np.ndarray:
    """Probabilities in single precision, because the LP's last bits differ between machines."""
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype == float and np.abs(array).max(initial=0) <= 1 else array


def _digest(arrays: Iterable[Any], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for array in map(np.asarray, arrays):
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()
