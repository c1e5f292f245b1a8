"""Files as users type or export them, which must be read rightly or refused."""

import io
import json
import struct

import numpy as np
import pandas
import pytest
from scipy import io as matlab

import rbjax
from rbjax import cli
from tests.support import bandit

CLEAN = bandit()
KEYS = {"transitions": CLEAN.transitions.tolist(), "rewards": CLEAN.rewards.tolist(), "budget_fraction": 0.4}
PATIENTS = "bad_passive,bad_active,good_passive,good_active,{}\n0.1,0.5,0.8,0.9,{}\n0.2,0.3,0.6,0.7,{}\n"


@pytest.fixture
def load(tmp_path):
    def loaded(content, name="table.csv", /, **keys):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return rbjax.load(tmp_path / name, **keys)

    return loaded


def machines(delimiter, chances, reward, more=()):
    """A long table, with this `reward` for a new machine that waits."""
    rows = [
        ["state", "action", "next_state", "probability", "reward", *more[:1]],
        ["new", "wait", "new", chances[0], reward, *more[1:]],
        ["new", "wait", "worn", chances[1], reward],
        ["worn", "wait", "worn", "1", "400"],
        ["worn", "repair", "new", "1", "-25"],
    ]
    return "\n".join(delimiter.join(f'"{cell}"' if delimiter in cell else cell for cell in row) for row in rows)


COMMAS, POINTS, WHOLE = ("0,9", "0,1"), ("0.9", "0.1"), ("1", "0")


@pytest.mark.parametrize(
    ("delimiter", "chances", "reward", "more"),
    [
        *((delimiter, COMMAS, "1.200", ()) for delimiter in ";,\t"),
        *((delimiter, POINTS, "1,200", ()) for delimiter in ";,\t"),
        *((delimiter, WHOLE, reward, ()) for delimiter in ";\t" for reward in ("-12.500", "-12,500")),
        (",", WHOLE, "1,200", ()),
        (",", WHOLE, "1.200", ("size", "2,5")),
        (",", ("87,5%", "12,5%"), "1.200", ()),
        (";", ("0,9", "0.1"), "1,200", ()),
    ],
)
def test_a_mark_that_may_separate_thousands_is_refused(delimiter, chances, reward, more, load):
    with pytest.raises(rbjax.InputError, match=f"Line 2 has reward '{reward}'. It can be read in two ways"):
        load(machines(delimiter, chances, reward, more), budget_fraction=0.3)


@pytest.mark.parametrize(
    ("delimiter", "chances", "reward", "value"),
    [
        (";", COMMAS, "1,125", 1.125),
        (",", COMMAS, "1,125", 1.125),
        (";", POINTS, "1.125", 1.125),
        (",", WHOLE, "1.125", 1.125),
        (";", WHOLE, "1,1250", 1.125),
        (";", COMMAS, "1.200,50 €", 1200.5),
        (";", COMMAS, "1\u00a0200", 1200),
        (";", COMMAS, "1.200.000", 1_200_000),
        (";", POINTS, "1'200", 1200),
        (",", POINTS, "($1,200.50)", -1200.5),
    ],
)
def test_a_number_with_one_reading_in_its_sheet(delimiter, chances, reward, value, load):
    assert load(machines(delimiter, chances, reward), budget_fraction=0.3).rewards[0, 0] == value


def test_text_in_a_frame_is_judged_in_the_same_way():
    table = pandas.read_csv(io.StringIO(machines(";", COMMAS, "1.200")), sep=";", decimal=",")
    with pytest.raises(rbjax.InputError, match="read in two ways"):
        rbjax.load(table, budget=1)
    assert rbjax.load(table.assign(reward=1.125), budget=1).rewards[0, 0] == 1.125


@pytest.mark.parametrize("axes", ["sas", "ass"])
def test_no_axes_are_needed_where_only_one_reading_is_valid(axes, load):
    moves = np.array([[[0.9, 0.1], [0, 0]], [[0.2, 0.8], [0.7, 0.3]]])
    keys = {"rewards": [[1, None], [0, 2]], "budget_fraction": 0.5}
    problem = load(keys | {"transitions": (moves if axes == "sas" else moves.swapaxes(0, 1)).tolist()}, "p.json")
    assert problem.fingerprint == rbjax.RestlessBandit(moves, **keys, axes="sas").fingerprint


def test_axes_are_needed_where_any_part_of_the_readings_differs(load):
    keys = {"transitions": np.full((2, 2, 2), 0.5).tolist(), "rewards": [[1, 2], [3, 4]], "budget_fraction": 0.5}
    assert load(keys, "p.json").rewards.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(rbjax.InputError, match=r"rewards \[\[1, 2\], \[3, 4\]\].*rewards \[\[1, 3\], \[2, 4\]\]"):
        load(keys | {"rewards": [[[1, 1], [2, 2]], [[3, 3], [4, 4]]]}, "p.json")
    moves = np.full((3, 3, 3), 1 / 3)
    moves[1, 2] = [1, 0, 0]
    with pytest.raises(
        rbjax.InputError, match=r"matrix of action 1 .*0.333333\]\].*matrix of action 1 .*\[1, 0, 0\]\]"
    ):
        rbjax.WeaklyCoupledMDP(moves, [0, 1, 2], [0, 1, 2], 0.5)


@pytest.mark.parametrize("pair", [("yes", "no"), ("TRUE", "False"), ("1", "0"), ("Y", " n"), ("1.0", "0.0")])
def test_an_individual_may_be_unavailable(pair, load):
    problem = load(PATIENTS.format("Available", *pair), budget=1)
    assert problem.available.tolist() == [[[True, True]] * 2, [[True, False]] * 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PATIENTS.format("available", "yes", "maybe"), "Line 3 has available 'maybe'. Write yes or no"),
        (PATIENTS.format("available", "", "no"), "Line 2 has available ''"),
        (PATIENTS.format("availability", 1, 0), "availability looks like available"),
        (PATIENTS.format("avail", "no", "no"), "avail looks like available"),
        (PATIENTS.format("available this week", "no", "yes"), "available_this_week looks like available"),
        (PATIENTS.format("strat", 1, 0), "strat looks like start"),
        (PATIENTS.format("state", 1, 0), "state looks like start"),
        (PATIENTS.format("id", "Ann", "Average"), "Line 3 has id 'Average'. That looks like no arm"),
        (PATIENTS.format("horizon", 9, 9), "cannot use the column horizon.* --set horizon="),
        (PATIENTS.format("cost of a call", 1, 2), "cannot use the column cost_of_a_call"),
        (machines(",", POINTS, "1", ("available", "no")), "column available.* leave out the rows"),
        (machines(",", POINTS, "1", ("fraction", "1")), "column fraction.* --set fractions="),
        (machines(",", ("9", "1"), "1"), "Line 2 has probability '9'.* If these are counts"),
        (machines(",", ("-0.1", "0.1"), "1"), "Line 2 has probability '-0.1'.* time is discrete"),
        (machines(",", POINTS, "1").replace("probability", "rate"), "probability is missing.* time is discrete"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_column_that_cannot_be_used_is_named(text, message, load):
    with pytest.raises(rbjax.InputError, match=message):
        load(text, budget=1)


@pytest.mark.parametrize("column", ["status", "patient_id", "is_available", "eligible", "initial_state"])
def test_a_column_that_may_have_a_meaning_is_not_ignored_in_silence(column, load):
    with pytest.warns(rbjax.ResultWarning, match=f"column {column} is ignored"):
        problem = load(PATIENTS.format(column, 1, 0), budget=1)
    assert problem.fingerprint == load(PATIENTS.format("phone", 1, 0), budget=1).fingerprint


@pytest.mark.parametrize(
    "cells", [("state", "TX", "CA"), ("availability", "mornings", "never"), ("population", "urban", "rural")]
)
def test_a_column_that_only_sounds_like_part_of_the_model_is_ignored_with_a_warning(cells, load):
    with pytest.warns(rbjax.ResultWarning, match=f"column {cells[0]} is ignored"):
        problem = load(PATIENTS.format(*cells), budget=1)
    assert problem.fingerprint == load(PATIENTS.format("phone", 1, 0), budget=1).fingerprint


@pytest.mark.parametrize("key", ["note", "_comment", "$schema", "name", "source", "states", "actions"])
def test_a_remark_among_the_keys_is_ignored_with_a_warning(key, load):
    with pytest.warns(rbjax.ResultWarning, match="is ignored"):
        assert load(KEYS | {key: "from the paper"}, "p.json").fingerprint == CLEAN.fingerprint
    with pytest.raises(rbjax.InputError, match="Unknown key"):
        load(KEYS, "p.json", **{key: 1})


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("horizn", "horizon"),
        ("axis", "axes"),
        ("gamma", "discount"),
        ("discountFactor", "discount"),
        ("T", "horizon"),
        ("_discount", "discount"),
        ("onstraint", "constraint"),
    ],
)
def test_a_key_that_looks_like_another_is_refused(key, meant, load):
    with pytest.raises(rbjax.InputError, match=f"Unknown key '{key}'.* stands for {meant}"):
        load(KEYS | {key: 1}, "p.json")


def test_draw_start_is_a_key_of_every_kind_of_file(load, tmp_path, capsys):
    timed = KEYS | {"horizon": 3, "start": "uniform"}
    drawn = rbjax.RestlessBandit(**timed, draw_start=True)
    assert [load(timed | {"Draw start": each}, "p.json").draw_start for each in (True, "Yes", 0)] == [True, True, False]
    matlab.savemat(tmp_path / "p.mat", timed | {"draw_start": True})
    for name in ("saved.json", "saved.npz"):
        rbjax.save(drawn, tmp_path / name)
    for name in ("p.mat", "saved.json", "saved.npz"):
        assert rbjax.load(tmp_path / name).fingerprint == drawn.fingerprint
    assert load(PATIENTS.format("id", "a", "b"), budget=1, horizon=2, draw_start="TRUE").draw_start
    both = rbjax.sweep("three-state", horizon=2, draw_start="yes,no")
    assert [each.parameters["draw_start"] for each in both] == [each.draw_start for each in both] == [True, False]
    assert cli.run(["instances", "three-state", "--horizon", "2", "--set", "draw-start=yes"]) == 0
    assert json.loads(capsys.readouterr().out)["draw_start"] is True
    with pytest.raises(rbjax.InputError, match="draw_start must be true or false"):
        load(timed | {"draw_start": "sometimes"}, "p.json")


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"delimiter": ";", "header": "mine"}, {"fmt": "%24.18g"}])
def test_bare_matrices(options, tmp_path):
    def saved(name, array):
        np.savetxt(tmp_path / name, array, **options)
        return str(tmp_path / name)

    passive, active = CLEAN.transitions.swapaxes(0, 1)
    keys = {"rewards": saved("r.csv", CLEAN.rewards), "budget_fraction": 0.4}
    for problem in [
        rbjax.load(saved("passive.txt", passive), active=saved("active.txt", active), **keys),
        rbjax.load(saved("beside.csv", np.hstack([passive, active])), **keys),
        rbjax.load(saved("under.txt", np.vstack([passive, active])), axes="ass", **keys),
        rbjax.load(saved("rows.txt", CLEAN.transitions.reshape(-1, 3)), axes="sas", **keys),
    ]:
        assert problem.fingerprint == CLEAN.fingerprint
    by_state = rbjax.load(tmp_path / "beside.csv", **keys | {"rewards": saved("r.txt", [1.125, 2, 3])})
    assert by_state.rewards[:, 1].tolist() == [1.125, 2, 3]
    with pytest.raises(rbjax.InputError, match=r'two ways. Give axes="ass"'):
        rbjax.load(tmp_path / "under.txt", **keys)
    with pytest.raises(rbjax.InputError, match=r"3 rows and 3 columns.* --set active="):
        rbjax.load(tmp_path / "passive.txt", **keys)


def test_a_bare_matrix_of_several_kinds_and_actions(tmp_path):
    clean = rbjax.instances.typed(types=2, states=4, actions=3, budgets=2)
    np.savetxt(tmp_path / "p.txt", clean.P.reshape(-1, 4))
    keys = {key: value for key, value in clean.to_dict().items() if key != "transitions"}
    assert rbjax.load(tmp_path / "p.txt", **keys).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("text", "message"), [("1 0 1 0\n\n0 1 0\n", "Line 3 has 3 entries"), ("1,0,1,0\n0,1,x,1", "Line 2 has .* 'x'")]
)
def test_a_wrong_line_of_a_bare_matrix_is_named(text, message, load):
    with pytest.raises(rbjax.InputError, match=message):
        load(text, "p.txt", rewards=[0, 1], budget=1)


def element(kind, *parts):
    """In the MAT-file format, where 1 is text, 5 and 6 are integers, and 14 is an array."""
    data = b"".join(parts)
    return struct.pack("=II", kind, len(data)) + data + bytes(-len(data) % 8)


def array_of(kind, *parts):
    return element(14, element(6, struct.pack("=II", kind, 0)), *parts)


def matlab_string(name):
    """An object that refers to text elsewhere in the file. SciPy cannot write one."""
    reference = element(6, struct.pack("=6I", 0xDD000000, 2, 1, 1, 1, 1))
    numbers = array_of(13, element(5, struct.pack("=ii", 6, 1)), element(1), reference)
    return array_of(17, element(1, name), element(1, b"MCOS"), element(1, b"string"), numbers)


@pytest.mark.parametrize(
    "variables",
    [
        matlab_string(b"constraint") + matlab_string(b"axes"),
        array_of(1, element(5, struct.pack("=ii", 1, 3)), element(1, b"state_names"), matlab_string(b"") * 3),
    ],
    ids=["alone", "in cells"],
)
def test_a_matlab_string_is_told_to_use_single_quotes(variables, tmp_path):
    matlab.savemat(path := tmp_path / "p.mat", KEYS)
    path.write_bytes(path.read_bytes() + variables)
    with pytest.raises(rbjax.InputError, match=r"double quotes.* single quotes"):
        rbjax.load(path)


@pytest.mark.parametrize("axes", ["ass", "ssa"])
def test_axes_cannot_scramble_a_table(axes, load):
    with pytest.raises(rbjax.InputError, match="axes does not apply"):
        load(PATIENTS.format("id", "Ann", "Bo"), budget=1, axes=axes)


@pytest.mark.parametrize("rewards", ["0,5\n1,5\n0,25\n", "1,200\n2,500\n-3,000"])
def test_rewards_that_may_be_one_column_or_two_are_refused(rewards, load, tmp_path):
    (path := tmp_path / "rewards.txt").write_text(rewards)
    with pytest.raises(rbjax.InputError, match="one column with decimal commas, or as two"):
        load(KEYS, "p.json", rewards=str(path))
    path.write_text(rewards.replace(",", "."))
    assert load(KEYS, "p.json", rewards=str(path)).rewards[:, 0].tolist() == np.loadtxt(path).tolist()
