"""What earlier releases saved. They wrote the files in tests/saved_files, which must never be edited."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import rbjax
from rbjax import RestlessBandit, WeaklyCoupledMDP, policies
from rbjax.policies import names

FOLDER = Path(__file__).parents[1] / "saved_files"
RELEASES = ["first_release", "second_release"]
TWO = [[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.125, 0.875]]]
OTHER = [[[0.7, 0.3], [0.4, 0.6]], [[0.25, 0.75], [0, 1]]]
THREE = np.divide(
    [[[3, 2, 3], [1, 1, 6], [4, 3, 1]], [[3, 3, 2], [3, 4, 1], [4, 0, 4]], [[4, 0, 4], [3, 1, 4], [4, 2, 2]]], 8
)
IN_BOTH = {
    "bandit": RestlessBandit(TWO, [[0, -0.1], [1, 0.5]], 0.2, "exactly", axes="sas"),
    "types": RestlessBandit(
        [TWO, OTHER], [[[0, 0], [1, 1]], [[0, -1e20], [2, 1 / 3]]], 0.3,
        population="types", fractions=[0.25, 0.75], axes="sas",
    ),
    "coupled": WeaklyCoupledMDP(
        [THREE, THREE[::-1]], [[[0, 2, 4], [3, 3, 0], [0, 1, 0]], [[6, 4, 5], [2, 5, 6], [3, 4, 8]]],
        [0, 1, 2.5], 0.5, population="individuals", axes="sas",
    ),
}  # fmt: skip
SAVED = {
    "first_release": IN_BOTH,
    "second_release": IN_BOTH | {
        "patients": RestlessBandit.two_state(
            bad_passive=[0.1, 0.2, 0.3], bad_active=0.5, good_passive=0.7, good_active=[0.8, 0.9, 1],
            budget=1, horizon=4, start=[0, 0, 1], type_names=["007", "Zoë", "c"],
        ),
        "unequal": RestlessBandit(
            [TWO, THREE[:, :2]], [[[0, 0], [1, -np.inf]], [[0, 1], [2, 3], [4, 5]]], 0.5,
            population="types", discount=0.9, start=[0.5, 0.5, 0], action_names=["wait", "call"],
        ),
    },
}  # fmt: skip


@pytest.mark.parametrize("ending", [".json", ".npz"])
@pytest.mark.parametrize(("release", "name"), [(release, name) for release in RELEASES for name in SAVED[release]])
def test_a_saved_problem_opens_as_it_was(release, name, ending):
    with warnings.catch_warnings(record=True, action="always") as caught:
        problem = rbjax.load(FOLDER / release / f"{name}{ending}")
    np.testing.assert_equal(problem.to_dict(), SAVED[release][name].to_dict())
    assert problem.fingerprint == SAVED[release][name].fingerprint
    # Only there could a user have written the same bytes with another meaning.
    could_be_a_users = (release, ending) == ("first_release", ".npz")
    assert sum("read as transitions[s][a][s']" in str(each.message) for each in caught) == could_be_a_users


@pytest.mark.parametrize("release", RELEASES)
def test_a_saved_policy_opens_as_it_was(release):
    ideal, priority, whittle = (
        names.resolve(FOLDER / release / f"policy_{name}.json") for name in ("id", "priority", "whittle")
    )
    assert ideal.probabilities(IN_BOTH["bandit"]).tolist() == [[[1, 0], [0.25, 0.75]]]
    assert priority.state_scores(IN_BOTH["bandit"]).tolist() == [1, 2]
    assert whittle == policies.Whittle(discount=0.9)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_first_release_file_takes_options_and_survives_windows(encoding, tmp_path):
    text = (FOLDER / "first_release" / "bandit.json").read_text()
    (path := tmp_path / "p.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert rbjax.load(path, budget=3, horizon=2).transitions.tolist() == TWO
    assert rbjax.load(path, axes="ass").transitions.swapaxes(0, 1).tolist() == TWO
    with pytest.raises(rbjax.InputError, match="read in two ways"):
        rbjax.load(path, transitions=OTHER)


def test_the_same_numbers_in_any_other_form_are_refused(tmp_path):
    text = (FOLDER / "first_release" / "bandit.json").read_text()
    data = json.loads(text)
    for number, typed in enumerate([json.dumps(data), json.dumps(data, indent=2), text.replace("0.0,", "0,")]):
        (tmp_path / f"{number}.json").write_text(typed)
    np.savez(tmp_path / "reordered.npz", **dict(sorted(data.items())))
    np.savez(tmp_path / "fewer.npz", **{key: value for key, value in data.items() if key != "constraint"})
    np.savez(tmp_path / "whole.npz", **data | {"rewards": [[0, 0], [1, 1]]})
    for path in tmp_path.iterdir():
        with pytest.raises(rbjax.InputError, match=r"\[\[0.9, 0.1\], \[0.5, 0.5\]\].*\[\[0.9, 0.1\], \[0.2, 0.8\]\]"):
            rbjax.load(path)
