"""Arms, states and sightings keep their meaning on the way from one problem to another."""

import numpy as np
import pandas
import pytest

import rbjax
from rbjax.policies import Planned


def two_state(bad_passive, good_passive, **keys):
    good = np.array([[[bad, 0.6], [good, 0.9]] for bad, good in zip(bad_passive, good_passive, strict=True)])
    keys = {"axes": "sas", "population": "individuals", "state_names": ["bad", "good"]} | keys
    return rbjax.RestlessBandit(np.stack([1 - good, good], axis=-1), [[[0, 0], [1, 1]]] * 2, budget=1, **keys)


@pytest.mark.parametrize("named", ["truth", "model"])
def test_ids_that_are_numbers_match_arms_that_have_none(named):
    plain, swapped = two_state([0.1, 0.5], [0.8] * 2), two_state([0.5, 0.1], [0.8] * 2, type_names=["1", "0"])
    truth, model = (swapped, plain) if named == "truth" else (plain, swapped)
    calls = [rbjax.Agent(truth, policy).act([0, 0]).tolist() for policy in ("whittle", Planned("whittle", model))]
    assert calls[0] == calls[1]


def test_a_series_goes_by_its_ids():
    problem = two_state([0.1, 0.5], [0.8] * 2, horizon=3, start=0, type_names=["1", "0"])
    result = rbjax.simulate(problem, "whittle", replications=8, record="actions_by_arm")
    labels = pandas.DataFrame({"id": [0, 1], "group": ["a", "b"]}).set_index("id").group
    assert result.by_group(labels).equals(result.by_group(["b", "a"]))
    with pytest.raises(rbjax.InputError, match="labels has none for the arm '0'"):
        result.by_group({"0": np.nan, "1": "b"})


def test_an_agent_remembers_as_long_as_its_model():
    truth, model = (two_state([p] * 2, [q] * 2, observed="when_active") for p, q in [(0.5, 0.5), (0.1, 0.8)])
    plan, own = rbjax.Agent(truth, Planned("whittle", model)), rbjax.Agent(model, "whittle")
    for states in (["good 1", "good 20"], ["good 20", "good 1"], ["unseen", "good 1"], ["good 1", "unseen"]):
        assert plan.act(states).tolist() == own.act(states).tolist()
    with pytest.raises(rbjax.InputError, match="Use simulate or Agent"):
        rbjax.Actor(truth, Planned("whittle", model))


@pytest.mark.parametrize("policy", ["whittle", "round_robin"])
def test_an_agent_has_room_for_the_ages_that_it_is_first_given(policy):
    agent = rbjax.Agent(two_state([0.1] * 2, [0.8] * 2, observed="when_active", horizon=10), policy)
    calls = [agent.act([f"good {12 + step}", "bad 1"]).sum() for step in range(10)]
    assert calls == [1] * 10


def test_states_that_are_named_by_numbers_are_sightings():
    seen = two_state([0.1] * 2, [0.8] * 2, state_names=["1", "2"], observed="when_active", start="2")
    assert seen.state_names[seen.numbers_of("start", seen.start)] == "2 1"


def test_actions_in_the_other_order_are_refused():
    truth, model = (two_state([0.1] * 2, [0.8] * 2, action_names=each) for each in (["wait", "call"], ["call", "wait"]))
    with pytest.raises(rbjax.InputError, match="its passive action is call, not wait"):
        rbjax.Agent(truth, Planned("whittle", model))


def test_no_age_is_lost():
    table = pandas.DataFrame({"bad_passive": [0.1], "bad_active": 0.5, "good_passive": 0.8, "good_active": 0.9})
    with pytest.raises(rbjax.InputError, match="The column weeks_since looks like since"):
        rbjax.load(table.assign(last_seen="good", weeks_since=8), budget=1, observed="when_active")
