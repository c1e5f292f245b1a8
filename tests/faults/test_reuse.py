"""No result depends on what ran before it, in the process or in the folder."""

import functools
import importlib
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax.engines.tracing import trace_controller
from rbjax.policies import Controller, CountController
from rbjax.runtime.contents import digest_of
from tests.support import NO_LOSS_SEEN, SIGMAS, bandit, saved_replications, tolerating

pytestmark = [tolerating(NO_LOSS_SEEN), pytest.mark.usefixtures("without_figures")]


@pytest.mark.parametrize(
    ("policy", "sizes", "objective"),
    [
        ("whittle", (1000, 10**6), {"horizon": 5, "start": [0.7, 0.3, 0]}),
        ("id", (10**6, 10**5), {"horizon": 3, "discount": 0.9, "start": [0.2, 0.3, 0.5]}),
    ],
)
def test_a_loop_over_sizes_gives_what_fresh_problems_give(policy, sizes, objective):
    shared = rbjax.load("three-state", **objective)
    looped = [rbjax.simulate(shared, policy, arms, replications=64) for arms in sizes][-1]
    fresh = rbjax.simulate(rbjax.load("three-state", **objective), policy, sizes[-1], replications=64)
    assert np.array_equal(looped.rewards, fresh.rewards)
    if policy == "whittle":
        assert looped.reward.mean == pytest.approx(0.59212, abs=5e-6 + SIGMAS * looped.reward.se)


@pytest.mark.parametrize("is_in_a_loop", [False, True])
def test_one_entry_of_a_large_constant_tells_controllers_apart(is_in_a_loop):
    def key_with(last):
        table = np.r_[np.zeros(10**5), last]

        def scores(states):
            return jnp.asarray(table)[states]

        class Reading(Controller):
            def act(self, memory, states, step):
                if is_in_a_loop:
                    looping = jax.jit(lambda: jax.lax.fori_loop(0, step.time, lambda *_: scores(states), 0.0 * states))
                    return step.top(looping()), memory
                return step.top(scores(states)), memory

        return trace_controller(Reading(), bandit(), 5, 32).program_key

    assert key_with(1.0) == key_with(1.0) != key_with(2.0)


RULE = """
import numpy as np
import rbjax
import settings_of_the_rule

class Rare(rbjax.policies.CountController):
    on_host = True
    table: np.ndarray

    def allocate(self, memory, counts, step):
        is_rare = step.generator().random() < 1e-9
        return np.stack([counts, 0 * counts], axis=-1) + is_rare * {} * settings_of_the_rule.SCALE, memory
"""


@pytest.fixture
def users_module(tmp_path, monkeypatch):
    """Writes the rule's module with that number in it, and imports it afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "settings_of_the_rule.py").write_text("SCALE = 1")

    def written(number):
        (tmp_path / "rule_of_the_user.py").write_text(RULE.format(number))
        sys.modules.pop("rule_of_the_user", None)
        importlib.invalidate_caches()
        return importlib.import_module("rule_of_the_user")

    yield written
    for name in ("rule_of_the_user", "settings_of_the_rule"):
        sys.modules.pop(name, None)


def test_an_edit_that_no_replay_shows_is_run_again(users_module, tmp_path):
    problem, counts = bandit().replace(horizon=2, start=0), []
    for number in (1, 1, 2):
        rule = users_module(number).Rare(np.zeros(3))
        rbjax.study(problem, rule, 10, replications=4, engine="counts", out=tmp_path / "out")
        counts.append(saved_replications(tmp_path / "out"))
    assert counts == [4, 4, 8]


def test_all_that_a_rule_can_reach_is_part_of_its_key(users_module):
    module, table = users_module(1), np.zeros(5000)
    digests = [digest_of(module.Rare(table))]
    assert digest_of(users_module(1).Rare(table.copy())) == digests[0]
    digests.append(digest_of(module.Rare(table + (np.arange(5000) == 2500))))
    module.settings_of_the_rule.SCALE = 2
    digests.append(digest_of(module.Rare(table)))
    for weight in (1, 2):
        module.Rare.allocate = lambda *_, weight=weight: weight
        digests.append(digest_of(module.Rare(table)))
        module.Rare.allocate = (lambda enclosed: lambda *_: enclosed)(weight)
        digests.append(digest_of(module.Rare(table)))
    assert None not in digests
    assert len(set(digests)) == len(digests)


class Scaled:
    def __init__(self, function, factor):
        functools.update_wrapper(self, function)
        self.factor = factor


def test_decorators_are_part_of_the_key():
    def doubled(value):
        return 2 * value

    digests = [digest_of(each) for each in (Scaled(abs, 1), Scaled(abs, 2), jax.jit(doubled), jax.jit(lambda value: 3))]
    assert None not in digests
    assert len(set(digests)) == len(digests)


def test_a_package_that_holds_the_policy_is_the_users_even_if_it_is_installed(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages" / "lab").mkdir(parents=True)
    (package / "limits.py").write_text("SCALE = 1")
    source = RULE.format(1).replace("import settings_of_the_rule", "from lab import limits")
    (package / "__init__.py").write_text(source.replace("settings_of_the_rule.SCALE", "getattr(limits, 'SCALE')"))
    monkeypatch.syspath_prepend(package.parent)
    lab = importlib.import_module("lab")
    before, lab.limits.SCALE = digest_of(lab.Rare(0)), 2
    assert None is not before != digest_of(lab.Rare(0))
    del sys.modules["lab"], sys.modules["lab.limits"]


def test_a_rule_that_holds_what_cannot_be_read_has_no_key():
    class Locking(CountController):
        on_host = True
        lock: object

        def allocate(self, memory, counts, step):
            raise NotImplementedError

    assert digest_of(Locking(threading.Lock())) is None
    assert digest_of(Locking(None)) is not None
