"""`rbjax act`, as someone uses it who edits a table and runs the command once a week."""

import io
import json
import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax import cli
from rbjax.policies import Controller, CountController
from tests.support import long

CHANCES = {
    "Ann": "0.10,0.45,0.70,0.80",
    "Bo": "0.05,0.15,0.90,0.95",
    "Cy": "0.30,0.35,0.60,0.90",
    "Di": "0.20,0.70,0.85,0.90",
    "Ed": "0.40,0.50,0.50,0.55",
    "Flo": "0.15,0.40,0.40,0.75",
    "Gus": "0.12,0.42,0.45,0.70",
    "Hal": "0.22,0.52,0.55,0.60",
}
SIX = list(CHANCES)[:6]
MEMORY, TABLE = Path("weeks.json"), Path("patients.csv")


class Lowest(Controller):
    def act(self, memory, states, step):
        return step.top(-states), memory


class ByTime(Controller):
    def act(self, memory, states, step):
        return step.top((jnp.arange(step.width) + step.time) % step.arms), memory


class ByKey(Controller):
    def act(self, memory, states, step):
        return step.top(jax.random.uniform(step.key(), (step.width,))), memory


class Wandering(Controller):
    """Its memory holds what JSON cannot: a random key and infinities."""

    def init(self, states, step):
        return {"key": jax.random.key(3), "called": jnp.full(step.width, -jnp.inf, jnp.float32)}

    def act(self, memory, states, step):
        key, noise = jax.random.split(memory["key"])
        actions = step.top(3 * jax.random.uniform(noise, (step.width,)) - memory["called"])
        return actions, {"key": key, "called": jnp.where(actions == 1, step.time, memory["called"])}


class LongestWait(Controller):
    def init(self, states, step):
        return jnp.zeros(step.width, jnp.int32)

    def act(self, waited, states, step):
        actions = step.top(100 * waited - jnp.arange(step.width))
        return actions, jnp.where(actions == 1, 0, waited + 1)

    def carried(self, waited, fresh, sources):
        return np.where(sources >= 0, waited[sources], fresh)


class Resting(CountController):
    on_host = True
    looks_at_the_time: bool = False

    def allocate(self, memory, counts, step):
        if self.looks_at_the_time:
            assert step.time >= 0
        return np.stack([counts, 0 * counts], axis=-1), memory


class Greedy(Controller):
    def act(self, memory, states, step):
        return jnp.ones_like(states), memory


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rbjax.cli.cache.keep_compilations", lambda: None)
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    monkeypatch.setattr(sys.modules[__name__], "timely", Resting(True), raising=False)
    write(SIX)


def write(names, good=(), away=(), ids=True, chances=CHANCES):
    lines = [["id", "bad_passive,bad_active,good_passive,good_active", "start", "available"]]
    lines += [[name, chances[name], "good" if name in good else "bad", str(name not in away)] for name in names]
    TABLE.write_text("".join(",".join(line[not ids :]) + "\n" for line in lines))


@pytest.fixture
def called(capsys):
    """The ids that a command says to call."""

    def running(options, source=f"{TABLE} --budget 2"):
        status = cli.run(f"act {source} --json {options}".split())
        out, running.said = capsys.readouterr()
        assert status == 0, running.said
        return {row["id"] for row in json.loads(out) if row["action"] in ("active", "1")}

    return running


@pytest.fixture
def refusal(capsys):
    """The message of a command that must print nothing else, and leave the memory alone."""

    def running(options, source=f"{TABLE} --budget 2"):
        before = MEMORY.exists() and MEMORY.read_bytes()
        assert cli.run(f"act {source} {options}".split()) == 2
        out, err = capsys.readouterr()
        assert (out, err.count("\n"), MEMORY.exists() and MEMORY.read_bytes()) == ("", 1, before)
        return err

    return running


def weekly(policy):
    return f"--policy {policy} --memory {MEMORY}"


def test_round_robin_takes_each_patient_in_turn(called):
    turns = [called(weekly("round_robin")) for _ in range(4)]
    assert turns == [{"Ann", "Bo"}, {"Cy", "Di"}, {"Ed", "Flo"}, {"Ann", "Bo"}]
    saved = json.loads(MEMORY.read_text())
    assert (saved["format"], saved["rbjax"], saved["step"]) == (1, rbjax.__version__, 4)
    assert "call 4" in called.said and sorted(os.listdir()) == [TABLE.name, MEMORY.name]


def test_the_default_calls_those_who_gain_most(called):
    write(SIX, good=["Cy", "Ed", "Flo"])
    problem = rbjax.load(TABLE, budget=2)
    index = rbjax.indices.whittle(problem.transitions, problem.rewards, axes="sas").values[range(6), problem.start]
    assert called("") == called("--horizon 12") == set(problem.type_names[np.argsort(index)[-2:]])
    assert called.said == ""


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("conveyor-belt --arms 4 --start 0,1,2,3", "lp_index"),
        long("typed --set types=1 --arms 4 --start 0", "lp_update"),
    ],
)
def test_where_the_default_does_not_exist_the_error_names_a_policy_that_does(source, remedy, called, refusal):
    assert remedy in refusal("", source)
    called(f"--policy {remedy}", source)


@pytest.mark.parametrize(
    ("policy", "horizon"),
    [
        ("uniform_random", None),
        ("id", 4),
        ("lp_index", 4),
        *[long(name, None) for name in ("id", "random_tiebreak", "mine:ByKey", "mine:ByTime", "mine:Wandering")],
        long("lp_update", 4),
    ],
)
def test_weekly_calls_equal_one_agent_however_the_table_is_sorted(policy, horizon, called):
    rng, agent, seen = np.random.default_rng(0), None, set()
    for week, states in enumerate(rng.integers(2, size=(4, 6))):
        write(rng.permutation(SIX) if week else SIX, good=np.compress(states, SIX))
        agent = agent or rbjax.Agent(rbjax.load(TABLE, budget=2, horizon=horizon), policy, seed=7)
        calls = called(f"{weekly(policy)} --seed 7" + f" --horizon {horizon}" * bool(horizon))
        assert calls == set(np.compress(agent.act(states), SIX))
        seen.add(frozenset(calls))
    assert len(seen) > 1


@pytest.mark.parametrize(
    ("policy", "problem", "arms"),
    [
        long("ftva", "three-state", 5),
        ("round_robin", "three-state", 3),
        long("set_expansion", "three-state", 20),
        long("two_set", "adherence", 20),
    ],
)
def test_so_do_those_on_identical_arms(policy, problem, arms, called):
    agent = rbjax.Agent(rbjax.load(problem), policy, arms)
    for states in np.random.default_rng(1).integers(agent.problem.states, size=(6, arms)):
        calls = called(weekly(policy), f"{problem} --arms {arms} --start {','.join(map(str, states))}")
        assert calls == set(map(str, np.flatnonzero(agent.act(states))))


@pytest.mark.parametrize(
    "options",
    [
        *["round_robin", "uniform_random", "id", "id --no-shuffle", "lp_index --horizon 4", "lp_update --horizon 4"],
        *["mine:ByTime", long("mine:ByKey"), long("mine:LongestWait"), long("mine:timely")],
    ],
)
def test_a_policy_that_needs_the_past_is_refused_without_a_memory(options, refusal):
    assert "Add --memory FILE" in refusal(f"--policy {options}")


@pytest.mark.parametrize("policy", ["lp_index", "passive", *map(long, ["mine:Lowest", "mine:Resting", "lp_update"])])
def test_one_that_does_not_needs_none(policy, called):
    write(SIX, good=SIX[:4])
    agent = rbjax.Agent(problem := rbjax.load(TABLE, budget=2), policy)
    assert called(f"--policy {policy}") == set(np.compress(agent.act(problem.start), SIX))
    assert called.said == ""


@pytest.mark.long
def test_a_tie_with_no_memory_is_pointed_out(called):
    write(SIX, chances=dict.fromkeys(SIX, CHANCES["Ann"]))
    assert len(called("")) == 2 and "Some arms tie" in called.said
    assert len(set().union(*(called(weekly("whittle")) for _ in range(6)))) > 2 and "tie" not in called.said


def test_newcomers_go_to_the_back_of_the_queue(called):
    assert called(weekly("round_robin")) == {"Ann", "Bo"}
    write(["Gus", "Flo", "Ed", "Di", "Bo", "Hal"])
    assert [called(weekly("round_robin")) for _ in range(3)] == [{"Di", "Ed"}, {"Flo", "Bo"}, {"Gus", "Hal"}]
    write(["Ann", "Gus", "Flo", "Ed", "Di"])
    assert [called(weekly("round_robin")) for _ in range(3)] == [{"Di", "Ed"}, {"Flo", "Gus"}, {"Ann", "Di"}]


def test_under_id_those_who_stay_keep_their_order(called):
    def order():
        saved = json.loads(MEMORY.read_text())
        served = np.frombuffer(bytes.fromhex(saved["memory"][0]["bytes"]), saved["memory"][0]["dtype"])
        return [saved["arms"][arm]["id"] for arm in served]

    called(weekly("id"))
    before, names = order(), ["Gus", *SIX[2:], "Hal"]
    write(names)
    called(weekly("id"))
    assert sorted(order()) == sorted(names)
    assert [name for name in order() if name in SIX] == [name for name in before if name in names]


@pytest.mark.long
def test_a_users_memory_follows_its_patients_if_the_policy_says_how(called, refusal):
    assert called(weekly("mine:LongestWait")) == {"Ann", "Bo"}
    write(["Gus", *SIX[:2], *SIX[3:]])
    assert [called(weekly("mine:LongestWait")) for _ in range(2)] == [{"Di", "Ed"}, {"Flo", "Ann"}]
    MEMORY.unlink()
    called(weekly("mine:Wandering"))
    write(SIX)
    assert "no method `carried`" in refusal(weekly("mine:Wandering"))


def test_with_no_ids_rows_are_numbered_and_must_stay_in_place(called, refusal):
    write(SIX[:5], ids=False)
    assert called(weekly("round_robin")) == {"0", "1"} and "the ids printed are row numbers" in called.said
    write(SIX, ids=False)
    assert called(weekly("round_robin")) == {"2", "3"}
    write(SIX[::-1], ids=False)
    assert "no column id" in refusal(weekly("round_robin"))


@pytest.mark.parametrize(
    "policy",
    ["whittle", "round_robin", "id", "uniform_random", *map(long, ["lp_index --horizon 4", "lp_update", "myopic"])],
)
def test_a_patient_who_is_unavailable_this_week_is_not_called(policy, called):
    calls = []
    for away in (["Ann", "Di"], [], SIX, SIX[1:]):
        write(SIX, away=away)
        calls.append(called(weekly(policy)))
        assert not calls[-1] & set(away)
    assert calls[1] and (policy != "round_robin" or calls == [{"Bo", "Cy"}, {"Di", "Ed"}, set(), {"Ann"}])
    write(SIX, away=SIX[:4])
    assert called("") == {"Ed", "Flo"}


def test_the_budget_and_every_patients_chances_may_change(called):
    called(weekly("round_robin"))
    write(SIX, chances=dict.fromkeys(SIX, CHANCES["Hal"]))
    assert called(weekly("round_robin"), f"{TABLE} --budget 3") == {"Cy", "Di", "Ed"}


def test_the_file_of_another_series_is_refused(called, refusal, monkeypatch):
    called(mine := weekly("mine:LongestWait"))
    assert 'policy "mine:LongestWait", not "id"' in refusal(weekly("id"))
    assert "seed 0, not 1" in refusal(f"{mine} --seed 1")
    assert "horizon null, not 9" in refusal(f"{mine} --horizon 9")
    assert "states" in refusal(mine, "three-state --arms 6 --start 0")
    write(["Gus", "Hal"])
    assert "another table" in refusal(mine)
    write(SIX)
    monkeypatch.setattr(sys.modules[__name__], "LongestWait", Wandering)
    assert "memory of another form" in refusal(mine)


def test_so_is_that_of_other_identical_arms(called, refusal):
    source = "dirichlet --set states=3 --arms 5 --start 0"
    called(weekly("round_robin"), source)
    assert "the model" in refusal(weekly("round_robin"), f"{source} --set seed=1")
    assert "which is which" in refusal(weekly("round_robin"), f"{source} --arms 6")


def test_a_damaged_or_foreign_file_is_refused_and_kept(called, refusal):
    called(weekly("round_robin"))
    whole = MEMORY.read_text()
    for text in ("", whole[:-40], whole.replace('"step": 1', '"step": 2'), "[]", '{"step": 1}', TABLE.read_text()):
        MEMORY.write_text(text)
        assert "is damaged" in refusal(weekly("round_robin"))
    MEMORY.write_text(whole.replace('"format": 1', '"format": 2'))
    assert "Upgrade rbjax" in refusal(weekly("round_robin"))


def test_the_series_ends_with_the_horizon(called, refusal):
    for _ in range(2):
        called(options := f"{weekly('whittle')} --horizon 2")
    assert "All 2 steps" in refusal(options)


def test_a_call_that_fails_uses_up_no_step(called, refusal, capsys, monkeypatch):
    class Full(io.StringIO):
        def flush(self):
            raise OSError(28, "No space left on device")

    assert "broke a budget" in refusal(weekly("mine:Greedy"))
    assert "broke a budget" in refusal("--policy mine:Greedy")
    assert "Cannot write" in refusal(f"--policy round_robin --memory {TABLE}/weeks.json")
    called(weekly("round_robin"))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Full())
        assert cli.run(f"act {TABLE} --budget 2 {weekly('round_robin')}".split()) == 1
    assert "has not moved on" in capsys.readouterr().err
    assert sorted(os.listdir()) == [TABLE.name, MEMORY.name]
    assert called(weekly("round_robin")) == {"Cy", "Di"}


def test_states_may_be_given_by_name(called):
    chances = {"bad_passive": 0.1, "bad_active": 0.6, "good_passive": 0.8, "good_active": 0.9}
    rbjax.save(rbjax.RestlessBandit.two_state(**chances, budget=1), "alike.json")
    assert called("--start bad,good --arms 2", "alike.json") == {"0"}
