"""The measurement of the audit's forecast."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from simulate import classifier

from helpers import results
from studies import measure_audit


def outcomes(monkeypatch, shifted_probs, p, y):
    monkeypatch.setattr(measure_audit, "TEMPERATURES", [1])
    monkeypatch.setattr(measure_audit, "ALPHAS", [0.1])
    model = [
        results.Predictions(method="a", probs=p, labels=y),
        results.Predictions(method="a", dataset="fog", severity=1, probs=shifted_probs, labels=y),
    ]
    cases = pd.DataFrame(measure_audit.cases(model, 500, range(1, 2)))
    return cases.query("set == 'thr'").set_index("rule")["outcome"]


def test_calls_are_marked_and_copies_of_calibration_rows_are_not_tested(monkeypatch):
    p, y = classifier(1000, temperature=0.3)
    marks = outcomes(monkeypatch, p, p, y)
    assert marks[["paper", "audit", "always down"]].tolist() == ["right", "right", "wrong"]

    _, test = measure_audit.conformal.calibration_split(1000, 500, 1)
    differs_only_in_copies = p.copy()
    differs_only_in_copies[test] = np.eye(5)[y[test]]
    assert set(outcomes(monkeypatch, differs_only_in_copies, p, y)) == {"unchanged"}


def test_the_hard_half_is_the_rows_of_lowest_top_probability():
    p = np.repeat([[0.96, 0.03, 0.01], [0.5, 0.455, 0.045]], 50, axis=0)
    cred = measure_audit.conformal.credible_sets(p, 0.05)
    sets = np.repeat([[False] * 3, [True] * 3], 50, axis=0)  # as large as cred's, on average
    assert measure_audit.hard_half(p, sets, cred) == "up"
    assert measure_audit.hard_half(p, cred, cred) == "undecided"


def test_every_rule_faced_the_same_cases():
    record = pd.read_csv(measure_audit.RECORD)
    cases = record.groupby(["run", "set", "rule"])[measure_audit.OUTCOMES].sum().sum(axis=1)
    assert (cases.groupby("run").nunique() == 1).all()
    assert {"digits", "cifar10", "retinamnist", "organamnist"} <= set(record["run"])


def test_the_record_has_every_method_and_no_certain_call_is_wrong():
    record = pd.read_csv(measure_audit.RECORD)
    assert set(record["method"]) == set(measure_audit.METHODS)
    assert set(record.query("shift == 'natural'")["run"]) == {"organamnist"}
    assert record.query("certain and rule == 'audit'")["wrong"].sum() == 0


def test_the_interval_is_students_paired_one():
    right = {"audit": [90, 80, 70], "paper": [88, 75, 71]}
    record = pd.DataFrame(
        {"method": method, "rule": rule, "right": k, "wrong": 90 - k, "undecided": 10}
        for rule, counts in right.items()
        for method, k in enumerate(counts)
    ).assign(run="a", shift="natural")
    found = measure_audit.against_the_paper(record, "audit").iloc[0].tolist()
    assert found == pytest.approx([2, *stats.ttest_rel(*right.values()).confidence_interval()])
