"""Names that can be read only once, and frames, which say their own layout."""

import numpy as np
import pandas
import pytest

import rbjax
from rbjax import RestlessBandit

CHANCES = {"bad_passive": [0.1, 0.2], "bad_active": [0.5, 0.6], "good_passive": [0.7, 0.8], "good_active": [0.9, 1]}


def test_names_may_come_from_an_iterator():
    assert RestlessBandit.two_state(**CHANCES, budget=1, type_names=iter("pq")).type_names.tolist() == ["p", "q"]
    matrices = {"passive": np.eye(3), "active": np.eye(3)[::-1]}
    problem = RestlessBandit.from_matrices(**matrices, rewards=[0, 1, 2], budget=1, state_names=iter("abc"))
    assert problem.state_names.tolist() == ["a", "b", "c"]


def test_a_frame_refuses_other_axes_as_its_file_does():
    with pytest.raises(rbjax.InputError, match="axes does not apply"):
        rbjax.load(pandas.DataFrame(CHANCES), budget=1, axes="ass")
