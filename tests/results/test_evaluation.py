import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from simulate import classifier

from helpers import conformal, metrics, results
from helpers.results import Predictions, coverage_table

INDEX = np.arange(0, 300, 2)[::-1]


def model(seed=0):
    p, y = classifier(300, temperature=0.5 + seed)
    clean = Predictions(method="m", seed=seed, probs=p, labels=y)
    blurred = np.sqrt(p) / np.sqrt(p).sum(axis=1, keepdims=True)
    other_p, other_y = classifier(70, seed=9)
    shifted = replace(clean, dataset="whole", severity=1, probs=blurred)
    return [
        clean,
        shifted,
        replace(shifted, dataset="part", probs=blurred[INDEX], labels=y[INDEX], index=INDEX),
        replace(shifted, dataset="new", probs=other_p, labels=other_y),
    ]


@pytest.mark.parametrize("rule", ["exact", "midpoint"])
def test_the_table_equals_a_split_by_split_loop(rule):
    table = coverage_table(model(0) + model(1), n_cal=60, alphas=[0.3, 0.05], splits=7, rule=rule)
    assert len(table) == 3 * 2 * 4
    for row in table[table["set"] != "aps"].itertuples():
        figures = []
        for clean, *_ in (models := [model(0), model(1)]):
            p = next(p for p in models[clean.seed] if p.dataset == row.dataset)
            for r in range(1, 8):
                cal, test = conformal.calibration_split(300, 60, seed=r)
                keep = {"part": np.isin(INDEX, test), "new": slice(None)}.get(row.dataset, test)
                probs, y = p.probs[keep], p.labels[keep]
                fitted = conformal.calibrate(
                    clean.probs[cal], clean.labels[cal], row.alpha, "thr", rule=rule
                )
                cred = conformal.credible_sets(probs, row.alpha)
                sets = cred if row.set == "cred" else fitted.predict(probs)
                of_sets = (
                    metrics.coverage(sets, y),
                    metrics.set_size(sets),
                    metrics.empty_rate(sets),
                )
                figures.append([*of_sets, metrics.accuracy(probs, y), len(y)])
        *expected, n_test = np.mean(figures, axis=0)
        assert [row.coverage, row.size, row.empty_rate, row.accuracy] == pytest.approx(expected)
        assert (row.n_test, row.train_seeds, row.n_cal) == (round(n_test), 2, 60)


def test_aps_agrees_with_the_public_functions_up_to_its_random_numbers():
    p, y = classifier(20_000, temperature=0.5)
    clean = Predictions(method="m", probs=p, labels=y)
    shifted = replace(clean, dataset="other", severity=1, probs=p[:, ::-1])
    table = coverage_table([clean, shifted], n_cal=5000, alphas=[0.2], splits=20)
    fitted = conformal.calibrate(p, y, 0.2)
    for row, probs in zip(table[table["set"] == "aps"].itertuples(), [p, p[:, ::-1]], strict=True):
        sets = fitted.predict(probs, seed=0)
        assert row.coverage == pytest.approx(metrics.coverage(sets, y), abs=0.01)
        assert row.size == pytest.approx(metrics.set_size(sets), abs=0.03)


@pytest.mark.parametrize("splits", [1, 3, 100])
def test_the_interval_holds_the_true_coverage_and_is_not_idly_wide(splits):
    # The label's probability is uniform, so thr covers k / (n + 1) = 0.9. Under the shift it is
    # squared, so coverage is 1 - E sqrt(t), where the threshold t is Beta(10, 90).
    truth = {"clean": 0.9, "shift": 1 - stats.beta(10, 90).expect(np.sqrt)}
    rng, trials = np.random.default_rng(0), []
    for trial in range(300):
        p, q = rng.random(600), rng.random(600) ** 2
        clean = Predictions(method=str(trial), probs=np.c_[p, 1 - p], labels=np.zeros(600))
        trials += [clean, replace(clean, dataset="shift", severity=1, probs=np.c_[q, 1 - q])]
    table = coverage_table(trials, n_cal=99, alphas=[0.1], splits=splits, scores=["thr"])
    rows = list(table[table["set"] == "thr"].itertuples())
    for dataset, value in truth.items():
        assert (
            np.mean(
                [r.coverage_low < value < r.coverage_high for r in rows if r.dataset == dataset]
            )
            >= 0.93
        )
    spread = np.std([r.coverage for r in rows if r.dataset == "shift"])
    width = np.mean([r.coverage_high - r.coverage_low for r in rows if r.dataset == "shift"])
    assert width < 1.25 * (2 * 1.96 * spread)


def test_seeds_that_disagree_widen_the_interval():
    def width(predictions):
        row = coverage_table(predictions, n_cal=60, alphas=[0.1]).iloc[0]
        return row.coverage_high - row.coverage_low

    twins = model(0) + [replace(p, seed=1) for p in model(0)]
    assert width(twins) == pytest.approx(width(model(0)))
    assert width(model(0) + model(1)) > 2 * width(twins)


@pytest.mark.parametrize(("n", "truth"), [(30, 0.8), (60, 0.99), (300, 0.99), (300, 0.5)])
def test_the_interval_holds_a_coverage_near_one_on_few_images(n, truth):
    # cred holds only label 0, so the number of covered images is binomial. We try every likely
    # number, in several orders, and weigh each interval that holds the truth by its probability.
    clean = Predictions(method="m", probs=[[0.99, 0.01]] * 2, labels=[0, 0])
    least, most = stats.binom.interval(0.9999, n, truth)
    hits = np.repeat(np.arange(least, most + 1), 8)
    rng = np.random.default_rng(0)
    rows = {"probs": np.tile([0.99, 0.01], (n, 1)), "severity": 1}
    shifted = [
        replace(clean, dataset=str(i), labels=rng.permutation(n) >= k, **rows)
        for i, k in enumerate(hits)
    ]
    table = coverage_table([clean, *shifted], n_cal=1, alphas=[0.1], scores=[])[1:]
    holds = (table["coverage_low"] <= truth) & (truth <= table["coverage_high"])
    assert np.average(holds, weights=stats.binom.pmf(hits, n, truth)) >= 0.94


def test_a_table_needs_an_alpha():
    with pytest.raises(ValueError, match="number of alphas"):
        coverage_table(model(), n_cal=60, alphas=[])


def test_a_threshold_of_one_warns():
    always_wrong = Predictions(method="m", probs=[[1, 0]] * 40, labels=[1] * 40)
    with pytest.warns(UserWarning, match="threshold is 1"):
        coverage_table([always_wrong], n_cal=20, alphas=[0.1])


def test_too_few_calibration_points_give_full_sets():
    with pytest.warns(UserWarning, match="at least 99"):
        table = coverage_table(model(), n_cal=60, alphas=[0.01])
    assert (table[table["set"] != "cred"][["coverage", "size"]] == [1, 5]).all(axis=None)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([], "is empty"),
        (model()[1:], "no 'clean' set"),
        (model() + model(), "twice"),
        ([model()[0], replace(model()[2], index=INDEX[::-1])], "index of 'part'"),
        ([model()[0], replace(model()[1], probs=np.full((300, 10), 0.1))], "columns"),
    ],
)
def test_bad_predictions(predictions, message):
    with pytest.raises(ValueError, match=message):
        coverage_table(predictions, n_cal=60, alphas=[0.1])


@pytest.mark.parametrize("allow_empty", [True, False])
def test_a_large_table_is_made_in_blocks_of_rows_with_the_same_figures(allow_empty, monkeypatch):
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([0.05] * 200, 20_000)
    labels = (probs.cumsum(axis=1) > rng.random((20_000, 1))).argmax(axis=1)
    model = [results.Predictions(method="m", probs=probs, labels=labels)]
    tables = []
    for entries in 2**17, 2**30:  # the first is to this array about as 2^20 is to 50,000 x 1,000
        monkeypatch.setattr(results.counting, "_ENTRIES_AT_ONCE", entries)
        tracemalloc.start()
        table = results.coverage_table(model, n_cal=500, alphas=[0.7], allow_empty=allow_empty)
        tables.append((table, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    assert tables[0][0].equals(tables[1][0])
    assert tables[0][1] < 2 * probs.nbytes < tables[1][1]
