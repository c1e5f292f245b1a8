"""Problems from spreadsheets, MATLAB and .npy files, and lists of parameters."""

import contextlib
import io
import json

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io as matlab
from scipy import sparse

import rbjax
from rbjax import cli, storage
from tests.support import NO_LOSS_SEEN, UNSETTLED, bandit, tolerating

PATIENTS = """id,bad_passive,bad_active,good_passive,good_active,start
007,0.1,0.55,0.8,0.9,bad
Zoë,0.25,0.5,0.75,1,good
c,0,0.125,0.5,0.625,1
"""
MOVES = """state,action,next_state,probability,reward
worn,repair,new,1,-0.5
worn,wait,worn,0.75,0.5
worn,wait,broken,0.25,0.25
new,wait,new,0.5,1
new,wait,worn,0.5,1
broken,wait,broken,1,0
broken,repair,new,0.5,-1.5
broken,repair,broken,0.5,-1.5
"""
CLEAN = {
    PATIENTS: rbjax.RestlessBandit.two_state(
        bad_passive=[0.1, 0.25, 0], bad_active=[0.55, 0.5, 0.125], good_passive=[0.8, 0.75, 0.5],
        good_active=[0.9, 1, 0.625], start=[0, 1, 1], budget=1,
    ),
    MOVES: rbjax.RestlessBandit(
        [[[0.75, 0, 0.25], [0, 1, 0]], [[0.5, 0.5, 0], [0, 0, 0]], [[0, 0, 1], [0, 0.5, 0.5]]],
        [[0.4375, -0.5], [1, None], [0, -1.5]], budget=1,
    ),
}  # fmt: skip
HABITS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": lambda text: text.upper().replace("_", " "),
    "spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,\n"),
    "a title": lambda text: 'sep=,\n"Study, with\nnotes",,\n\n' + text,
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"').replace(".", ",") + '"',
    "more columns": lambda text: "," + text.replace("\n", ",note,\n,").rstrip(","),
    "percentages": lambda text: text.replace("0.75", "75%"),
}


def saved(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("text", CLEAN, ids=["patients", "moves"])
def test_a_table_as_spreadsheets_save_it(text, habit, tmp_path):
    assert rbjax.load(saved(tmp_path, HABITS[habit](text)), budget=1).fingerprint == CLEAN[text].fingerprint


def test_a_table_keeps_its_names_and_may_be_a_frame(tmp_path):
    assert rbjax.load(saved(tmp_path, PATIENTS), budget=1).type_names.tolist() == ["007", "Zoë", "c"]
    problem = rbjax.load(pandas.read_csv(io.StringIO(MOVES)), budget=1)
    assert problem.fingerprint == CLEAN[MOVES].fingerprint
    assert (problem.state_names.tolist(), problem.action_names.tolist()) == (
        ["worn", "new", "broken"],
        ["wait", "repair"],
    )


@pytest.mark.parametrize("column", ["arm", "type"])
def test_a_long_table_with_kinds_and_costs(column):
    clean = rbjax.instances.typed(types=3, states=2, actions=3, budgets=2)
    rows = [
        (m, s, a, t, clean.P[m, s, a, t], clean.r[m, s, a], *clean.c[:, m, s, a])
        for m, s, a, t in np.ndindex(clean.P.shape)
    ]
    table = pandas.DataFrame(rows[::-1], columns=[column, *MOVES.split()[0].split(","), "cost_time", "cost_money"])
    problem = rbjax.load(table, budgets_per_arm="0.2,0.2")
    assert problem.population == {"arm": "individuals", "type": "types"}[column]
    assert all((getattr(problem, name) == getattr(clean, name)).all() for name in "Prc")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PATIENTS.replace("0.55", "55"), "Line 2 has bad_active '55'. A chance lies"),
        (PATIENTS.replace("0.75", ""), "Line 3 has good_passive ''. Write a number"),
        (PATIENTS.replace(".", ","), "Line 2 has more cells than the header"),
        (PATIENTS.replace("\nc,", "\n007,"), "Line 4 has id '007'. An earlier line"),
        (PATIENTS.replace(",good\n", ",fine\n"), "Line 3 has start 'fine'"),
        (PATIENTS.replace("good_active", "other"), "The column good_active is missing"),
        (PATIENTS.replace("start", "reward"), "cannot use the column reward"),
        (MOVES.replace("-1.5", '"1,500"'), "Line 8 has reward '1,500'. It can be read in two ways"),
        (MOVES.replace("wait", "a").replace("repair", "b"), "which of the actions b, a is the passive one"),
        (MOVES.replace("worn,wait,broken", "worn,wait,borken"), "Line 4 has next_state 'borken'. No line says"),
        (MOVES + "new,wait,new,0.5,1", "Line 10 has next_state 'new'. An earlier line has the same"),
        (MOVES.replace("0.75", "0.7"), r"\(state 'worn', action 'wait'\) sums to 0.95"),
        ("", "No header was found"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_or_ambiguous_table_is_named(text, message, tmp_path):
    with pytest.raises(rbjax.InputError, match=f"table.csv: .*{message}"):
        rbjax.load(saved(tmp_path, text), budget=1)


def test_another_encoding_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "t.csv").write_bytes(PATIENTS.encode("cp1252"))
    with pytest.raises(rbjax.InputError, match="CSV UTF-8"):
        rbjax.load(tmp_path / "t.csv", budget=1)


def test_matlab_and_npy_files(tmp_path, capsys):
    clean, cells = bandit(), np.empty(2, object)
    cells[:] = [sparse.csc_array(clean.transitions[:, action]) for action in (0, 1)]
    for transitions, axes in [(clean.transitions.swapaxes(1, 2), "ssa"), (cells, "ass")]:
        matlab.savemat(
            tmp_path / "p.mat", {"P": transitions, "R": clean.rewards, "budget_fraction": 0.4, "constraint": "at_most"}
        )
        assert rbjax.load(tmp_path / "p.mat", axes=axes).fingerprint == clean.fingerprint
        with pytest.raises(rbjax.InputError, match=f'give axes="{axes}"'):
            rbjax.load(tmp_path / "p.mat")
    np.save(tmp_path / "p.npy", clean.transitions)
    np.save(tmp_path / "r.npy", clean.rewards)
    for rewards in (tmp_path / "r.npy", json.dumps(clean.rewards.tolist())):
        assert (
            cli.run(["instances", f"{tmp_path}/p.npy", "--set", f"rewards={rewards}", "--budget-fraction", "0.4"]) == 0
        )
        assert rbjax.load(saved(tmp_path, capsys.readouterr().out, "p.json")).fingerprint == clean.fingerprint
    assert rbjax.load(tmp_path / "p.json", budget=2).budget == 2


def test_new_kinds_of_file_are_never_unpickled_or_too_large(tmp_path, monkeypatch):
    np.save(tmp_path / "p.npy", np.array([{}], object))
    with pytest.raises(rbjax.InputError, match="one plain array"):
        rbjax.load(tmp_path / "p.npy")
    matlab.savemat(tmp_path / "p.mat", {"P": np.zeros(10**5)}, do_compression=True)
    monkeypatch.setattr(storage, "MAX_UNPACKED_BYTES", 10**4)
    monkeypatch.setattr(storage, "MAX_TEXT_BYTES", 10)
    for path in (tmp_path / "p.mat", saved(tmp_path, MOVES)):
        with pytest.raises(rbjax.InputError, match="the limit for this kind of file"):
            rbjax.load(path)
    many = pandas.DataFrame(
        {"state": range(20_000), "action": [0, 1] * 10_000, "next_state": 0, "probability": 1, "reward": 0}
    )
    with pytest.raises(rbjax.InputError, match="limit is 200,000,000"):
        rbjax.load(many, budget=1)


@settings(max_examples=300)
@given(
    st.sampled_from(["a.csv", "b.csv", "p.npy", "p.mat"]),
    st.floats(0, 1),
    st.binary(min_size=1, max_size=3) | st.sampled_from([b",", b"\n", b'"', b";", b"-", b"inf"]),
    st.booleans(),
)
def test_damaged_bytes_give_a_problem_or_an_input_error(tmp_path_factory, name, place, damage, cut):
    clean, buffer = bandit(), io.BytesIO()
    if name.endswith("csv"):
        buffer.write((PATIENTS if name == "a.csv" else MOVES).encode())
    elif name == "p.npy":
        np.save(buffer, clean.transitions)
    else:
        matlab.savemat(buffer, {"P": clean.transitions}, do_compression=True)
    data, path = buffer.getvalue(), tmp_path_factory.getbasetemp() / name
    at = int(place * len(data))
    path.write_bytes(data[:at] + damage + (b"" if cut else data[at + len(damage) :]))
    with contextlib.suppress(rbjax.InputError):
        problem = rbjax.load(path, budget=1, **{} if name.endswith("csv") else {"rewards": clean.rewards})
        assert np.allclose(problem.P.sum(axis=-1), 1) and np.isfinite(problem.r).all()


@tolerating(NO_LOSS_SEEN, *UNSETTLED)
def test_lists_of_parameters_are_columns(tmp_path, capsys):
    arguments = "study dirichlet --set states=3 --set seed=0..1,5 --budget 2,4 --arms 10 --replications 8 --steps 20"
    assert cli.run([*arguments.split(), "--burn-in=20", "--start=0", "--out", str(tmp_path)]) == 0
    table = pandas.read_csv(tmp_path / "table.csv")
    assert set(table.problem) == {"dirichlet"} and set(table.states) == {3}
    assert list(zip(table.problem_seed, table.budget, strict=True)) == [
        (seed, budget) for seed in (0, 1, 5) for budget in (2, 4)
    ]
    alone = rbjax.simulate(bandit(5), "id", 10, budget=4, replications=8, steps=20, burn_in=20, start=0)
    assert rbjax.load_study(tmp_path).table.reward.iloc[-1] == alone.reward.mean
    assert cli.run(["simulate", "dirichlet", "--set", "seed=0,1"]) == 2 and "Use study" in capsys.readouterr().err
