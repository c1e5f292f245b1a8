"""A log as people save or type it gives the same model as a clean one, or a message that names the cause."""

import numpy as np
import pandas
import pytest

import rbjax
from tests.logs.simulated import chances, log_of

RANDOM = np.random.default_rng(0)
NUMBERS = log_of(chances(RANDOM, 11), 15, RANDOM)
CLEAN = NUMBERS.assign(
    arm=NUMBERS.arm.map("Pätient {}".format),
    state=np.take(["bad", "good"], NUMBERS.state),
    action=np.take(["wait", "call"], NUMBERS.action),
    reward=NUMBERS.state * 1.5 - 0.25 * NUMBERS.action,
    group=np.take(["NA", "=EU"], NUMBERS.arm % 2),
)
EXPECTED = rbjax.from_log(CLEAN, budget=2).problem


def dated(form, period="7D", log=CLEAN):
    dates = pandas.date_range("2023-11-06", periods=15, freq=period)
    return log.assign(step=dates[log.step] if form is None else dates.strftime(form)[log.step])


def assert_as_expected(problem):
    assert problem.fingerprint == EXPECTED.fingerprint
    assert problem.type_names.tolist() == [f"Pätient {arm}" for arm in range(11)]
    assert problem.groups.tolist()[:2] in (["NA", "=EU"], ["NA", "EU"])


def loaded(text, tmp_path, encoding="utf-8", **options):
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return rbjax.from_log(tmp_path / "log.csv", budget=2, **options)


def csv(log=CLEAN, **options):
    return log.to_csv(index=False, **options)


TYPED = {
    "shuffled": csv(CLEAN.sample(frac=1, random_state=0)),
    "semicolons": "\ufeff" + csv(sep=";", decimal=",", lineterminator="\r\n"),
    "tabs and quotes": csv(sep="\t", quoting=1),
    "title and empty rows": "Calls, 2024\n\n" + csv().replace("\n", "\n,,,,,\n", 3) + "\n\n",
    "spaces and letter case": csv()
    .replace(",", " , ")
    .replace("bad", "Bad", 7)
    .replace("arm", "ID")
    .replace("step", "Step"),
    "other columns": CLEAN.assign(note="rang, no answer " * 9).to_csv(),
    "trailing commas": csv().replace("\n", ",\n"),
    "decimal steps": csv(CLEAN.assign(step=CLEAN.step + 1.0)),
    "named steps": csv(CLEAN.assign(step=CLEAN.step.map("Week {}".format))),
    "group only once": csv(CLEAN.assign(group=CLEAN.group.where(CLEAN.step == 3))),
    "ISO dates": csv(dated("%Y-%m-%d")),
    "days first": csv(dated("%d/%m/%Y")),
    "months first": csv(dated("%m/%d/%y")),
    "months by name": csv(dated("%d %b %Y")),
    "digits alone": csv(dated("%Y%m%d")),
    "ISO weeks": csv(dated("%G-W%V")),
    "monthly": csv(dated("%Y-%m-%d", "MS")),
    "month ends": csv(dated("%Y-%m-%d", "ME")),
    "hourly": csv(dated("%Y-%m-%d %I:%M %p", "3h")),
    "times of day": csv(dated(None).assign(step=lambda log: log.step + pandas.to_timedelta(log.index * 7, "min"))),
}


@pytest.mark.parametrize("name", TYPED)
def test_a_file_as_people_save_it_gives_the_same_model(name, tmp_path):
    assert_as_expected(loaded(TYPED[name], tmp_path).problem)


def test_frames_and_workbooks_give_the_same_model(tmp_path):
    assert_as_expected(rbjax.from_log(dated(None).set_index(["arm", "step"]), budget=2).problem)
    assert_as_expected(rbjax.from_log(CLEAN.astype({"state": "category", "step": "Int64"}), budget=2).problem)
    with pandas.ExcelWriter(tmp_path / "log.xlsx") as book:
        pandas.DataFrame({"remarks": ["none"]}).to_excel(book, sheet_name="Notes")
        dated(None).replace("=EU", "EU").to_excel(book, sheet_name="Calls", startrow=2, index=False)
    assert_as_expected(rbjax.from_log(tmp_path / "log.xlsx", budget=2).problem)


def test_next_states_take_the_place_of_steps():
    moves = CLEAN.assign(next_state=CLEAN.groupby("arm").state.shift(-1))
    assert_as_expected(rbjax.from_log(moves, budget=2).problem)
    assert (rbjax.from_log(moves.drop(columns="step"), budget=2).problem.P == EXPECTED.P).all()


def test_calls_on_any_day_of_the_week_need_every(tmp_path):
    log = dated(None).assign(step=lambda log: log.step + pandas.to_timedelta(log.index % 5, "D"))
    with pytest.raises(rbjax.InputError, match=r"Lines \d+ and \d+ .* not clear what one step is.*every="):
        loaded(csv(log), tmp_path)
    assert_as_expected(loaded(csv(log), tmp_path, every="week").problem)
    assert_as_expected(loaded(csv(CLEAN.assign(step=45000 + 7 * CLEAN.step)), tmp_path, every=7).problem)


def test_a_missing_state_breaks_the_chain_as_a_missing_row_does(tmp_path):
    is_lost = CLEAN.index % 7 == 3
    expected = rbjax.from_log(CLEAN[~is_lost], budget=2).counts
    for mark in ("", "NA"):
        assert (
            loaded(csv(CLEAN.assign(state=CLEAN.state.mask(is_lost)), na_rep=mark), tmp_path).counts == expected
        ).all()
    assert (rbjax.from_log(NUMBERS.assign(state=NUMBERS.state.mask(is_lost)), budget=2).counts == expected).all()


def test_ids_stay_text_however_long_and_late_they_come(tmp_path):
    random = np.random.default_rng(1)
    log = log_of(chances(random, 3000), 10, random).sort_values("arm")
    names = [f"{arm:05}" for arm in range(2998)] + ["x" * 40 + ending for ending in "ab"]
    log = log.assign(arm=np.take(names, log.arm), reward=random.random(len(log)).round(6))
    problem = loaded(csv(log), tmp_path).problem
    assert problem.type_names.tolist() == names
    assert np.allclose(problem.r, rbjax.from_log(log, budget=2).problem.r, rtol=1e-12)
    with pytest.raises(rbjax.InputError, match="Line 30,002 has reward 'high'"):
        loaded(csv(log) + "00001,10,0,0,high\n", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (csv() + csv().splitlines()[3], "Lines 4 and 167 are of the arm 'Pätient 2'. Both are at the same step"),
        (csv() + "Pätient 2,15,good,wait,1,=EU", "Line 167 has group '=EU'. An earlier line has that arm in another"),
        (csv(CLEAN.assign(next_state="bad")), r"Lines \d+ and \d+ .* next_state is not the later one's state"),
        (csv(dated("%d/%m/%Y", "D", CLEAN[CLEAN.step < 6])), "Line 2 .* two ways, as 2023-11-06 or as 2023-06-11"),
        (csv(dated("%Y-%m-%d")) + "Pätient 2,soon,good,wait,1,NA", "Line 167 has step 'soon'"),
        (csv() + "Pätient 2,soon,good,wait,1,NA", "Line 167 has step 'soon'"),
        (csv() + "Total,,,,12,", "Line 167"),
        (csv() + ",15,good,wait,1,NA", "Line 167 has arm ''"),
        (csv() + "Pätient 2,15,good,wait,1,5,NA", "Line 167 has more cells"),
        (csv().replace("wait", "wiat", 1), "actions call, wait, wiat. Correct any that are misspelt"),
        (csv().replace("wait", "one").replace("call", "other"), "which of the actions"),
        (csv().replace("call", "wait"), "only the action wait"),
        (csv().replace("step", "Week"), "The column step is missing.* If it is week, call it step"),
        (csv(CLEAN.assign(step=2 * CLEAN.step)), "no move.*say so with every"),
        (csv(CLEAN.drop(columns="reward")).replace("bad", "lapsed"), "a reward for each of the states good, lapsed"),
        (csv(CLEAN[:0]), "a header, but no rows"),
        ("", "No header was found"),
    ],
)
def test_a_faulty_log_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(rbjax.InputError, match=message):
        loaded(text, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(encoding, tmp_path):
    with pytest.raises(rbjax.InputError, match="CSV UTF-8"):
        loaded(csv(), tmp_path, encoding)


def test_a_column_that_may_be_meant_gets_a_warning():
    with pytest.warns(rbjax.ResultWarning, match="The column rewards is ignored"):
        rbjax.from_log(CLEAN.rename(columns={"reward": "Rewards"}), budget=2)


def test_a_problems_table_opens_from_a_workbook(tmp_path):
    table = pandas.DataFrame(
        np.sort(RANDOM.random((3, 4))), columns=["bad_passive", "bad_active", "good_passive", "good_active"]
    )
    table = table.assign(id=["007", "NA", "None"], start=[0, 1, "good"], group=["a", "b", "a"])
    table.to_excel(tmp_path / "patients.xlsx", startrow=1, startcol=1, index=False)
    problem = rbjax.load(tmp_path / "patients.xlsx", budget=1)
    assert np.allclose(problem.P, rbjax.load(table, budget=1).P) and problem.start.tolist() == [0, 1, 1]
    assert problem.type_names.tolist() == ["007", "NA", "None"] and problem.groups.tolist() == ["a", "b", "a"]
    (tmp_path / "broken.xlsx").write_text("id,start")
    with pytest.raises(rbjax.InputError, match="as an Excel workbook"):
        rbjax.load(tmp_path / "broken.xlsx")


ONE_ARM = pandas.DataFrame({"arm": "a", "step": range(6), "state": [0, 0, 0, 1, 1, 1], "action": [0, 1, 1, 0, 1, 0]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": [f"week-{week}" for week in range(1, 7)]}, "Line 2 has step 'week-1'. Its hyphen may be a minus"),
        ({"step": [202310, 202311, 202312, 202401, 202402, 202403]}, "Line 4 has step '202312'. If it is a month"),
        ({"arm": ["a"] * 5 + ["NA"]}, "Line 7 has arm 'NA'"),
        ({"id": "Ann"}, "both the columns id and arm"),
    ],
)
def test_cells_with_two_meanings_are_refused(change, message, tmp_path):
    with pytest.raises(rbjax.InputError, match=message):
        loaded(csv(ONE_ARM.assign(**change)), tmp_path, horizon=3)


@pytest.mark.filterwarnings("ignore:The log shows no move")
@pytest.mark.parametrize("last", ["02", "2", ""])
def test_states_with_leading_zeros_find_their_names(last, tmp_path):
    log = ONE_ARM.assign(state=["01", "1", "01", "02", "02", last])
    counts = loaded(csv(log), tmp_path, state_names=["01", "02", "03"], rewards=[0, 1, 2], population=None).counts
    assert counts.sum(axis=1).tolist() == [[2, 1, 0], [0, 1 + bool(last), 0], [0, 0, 0]]


def test_a_group_that_is_given_once_and_then_missing_as_r_writes_it():
    assert rbjax.from_log(ONE_ARM.assign(group=["north"] + ["NA"] * 5), budget=1).problem.groups.tolist() == ["north"]


def test_an_ordered_category_orders_the_states():
    states = pandas.Categorical.from_codes(ONE_ARM.state, ["low", "high"], ordered=True)
    problem = rbjax.from_log(ONE_ARM.assign(state=states), budget=1, rewards=[0, 1]).problem
    assert problem.state_names.tolist() == ["low", "high"]


def test_no_sheet_of_a_workbook_is_lost(tmp_path):
    with pandas.ExcelWriter(tmp_path / "log.xlsx") as book:
        ONE_ARM.to_excel(book, sheet_name="early", index=False)
        ONE_ARM.assign(reward=1).to_excel(book, sheet_name="late", index=False)
    with pytest.raises(rbjax.InputError, match="The sheets early and late"):
        rbjax.from_log(tmp_path / "log.xlsx", budget=1)


@pytest.mark.parametrize(("cell", "message"), [("=1+0", "the formula in C7 has no value"), ("#REF!", "state '#REF!'")])
def test_a_formula_that_failed_is_not_taken_for_an_empty_cell(cell, message, tmp_path):
    ONE_ARM.assign(state=[0, 0, 0, 1, 1, cell]).to_excel(tmp_path / "log.xlsx", index=False)
    with pytest.raises(rbjax.InputError, match=message):
        rbjax.from_log(tmp_path / "log.xlsx", budget=1)


def test_default_rewards_go_by_name():
    log = ONE_ARM.assign(state=np.take(["bad", "good"], ONE_ARM.state), action=np.take(["N", "Y"], ONE_ARM.action))
    assert rbjax.from_log(log, budget=1, state_names=["good", "bad"]).problem.rewards.tolist() == [[[1, 1], [0, 0]]]
