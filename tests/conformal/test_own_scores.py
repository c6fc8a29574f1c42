"""A user's own score, and predictors that are saved and loaded."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from simulate import classifier

from helpers import conformal

P, Y = classifier(200)
NEW, NEW_Y = classifier(50, seed=1)


def wavy(p, turns=9):
    """Negative, not monotone, and written over its argument."""
    return np.subtract(np.sin(turns * p, out=p), 2, out=p)


def like_thr(p):
    return 1 - p


def named(name, score=like_thr):
    renamed = partial(score)
    renamed.__name__ = name
    return renamed


def remedies(fitted):
    stream = conformal.online(fitted, step_size=0.05).update([False, True])
    weighted = conformal.for_covariate_shift(fitted, P[:, 0])
    label_shift = conformal.for_label_shift(fitted, [1, 2, 1, 3, 1])
    return [fitted, conformal.by_class(fitted), label_shift, weighted, stream]


def sets(predictor):
    more = {"weights": NEW[:, 0]} if isinstance(predictor, conformal.Weighted) else {}
    return predictor.predict(NEW, 3, **more)


def test_a_score_is_ranked_and_cut_by_the_definition():
    p, new = P.copy(), NEW.copy()
    fitted = conformal.calibrate(p, Y, 0.1, wavy)
    tau = np.sort(np.sin(9 * P[np.arange(200), Y]) - 2)[180]  # the 181st: ceil(201 * 0.9)
    assert (fitted.score, fitted.threshold) == ("wavy", tau)
    np.testing.assert_array_equal(fitted.predict(new), np.sin(9 * NEW) - 2 <= tau)
    np.testing.assert_array_equal(np.r_[p, new], np.r_[P, NEW])


def test_what_is_built_on_a_copy_of_thr_equals_thrs():
    theirs, ours = (remedies(conformal.calibrate(P, Y, 0.2, score)) for score in (like_thr, "thr"))
    np.testing.assert_array_equal(list(map(sets, theirs)), list(map(sets, ours)))
    np.testing.assert_array_equal(theirs[-1].replay(NEW, NEW_Y)[0], ours[-1].replay(NEW, NEW_Y)[0])
    with pytest.raises(ValueError, match="Calibrate with score='thr'"):
        conformal.entropy_scaled(theirs[0], NEW)


@pytest.mark.parametrize("rule", ["exact", "midpoint"])
def test_scores_may_be_infinite(rule):
    with pytest.warns(UserWarning, match="scores are infinite"):
        fitted = conformal.calibrate(P, Y, 0.1, lambda p: np.where(p > 0.5, 0, np.inf), rule=rule)
    assert fitted.predict(NEW).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": lambda p: p[:, 0]}, r"shape \(200,\), not \(200, 5\)"),
        ({"score": lambda p: None}, "has shape"),
        ({"score": lambda p: np.where(p == p[3, 1], np.nan, p)}, r"\[3, 1\] is NaN"),
        ({"score": named("thr")}, "Rename it"),
        ({"score": named("cred")}, "Rename it"),
        ({"score": 3}, "or a function"),
        ({"score": wavy, "penalty": 1}, "'wavy' has no penalty"),
    ],
)
def test_bad_scores(options, message):
    with pytest.raises(ValueError, match=message):
        conformal.calibrate(P, Y, 0.1, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"score": "aps", "randomise": False},
        {"score": "raps", "penalty": np.float32(0.3), "free_ranks": np.int64(2)},
        {"score": partial(wavy, turns=4)},
    ],
)
def test_every_predictor_makes_the_same_sets_after_loading(options, tmp_path):
    score = options["score"] if callable(options["score"]) else None
    for predictor in remedies(conformal.calibrate(P, Y, 0.2, **options)):
        predictor.save(tmp_path / "model.v1")
        loaded = conformal.load(str(tmp_path / "model.v1"), score=score)
        assert type(loaded) is type(predictor)
        np.testing.assert_array_equal(sets(loaded), sets(predictor))
    assert [path.name for path in tmp_path.iterdir()] == ["model.v1"]
    with np.load(tmp_path / "model.v1", allow_pickle=False) as arrays:
        assert "helpers" not in str(dict(arrays))


def test_a_fresh_process_loads_a_predictor_that_holds_no_scores(tmp_path):
    scaled = conformal.entropy_scaled(conformal.calibrate(P, Y, 0.2, "thr"), [[0.2] * 5])
    scaled.save(tmp_path / "p")
    code = "import sys; from helpers import conformal; print(conformal.load(sys.argv[1]))"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "p"], text=True)
    assert printed.strip() == repr(scaled)


def test_loading_needs_the_same_function(tmp_path):
    conformal.calibrate(P, Y, 0.2, wavy).save(path := tmp_path / "p")
    for score in None, like_thr, "thr":
        with pytest.raises(ValueError, match="'wavy', a function of your own"):
            conformal.load(path, score=score)
    with pytest.raises(ValueError, match="gives other numbers"):
        conformal.load(path, score=partial(wavy, turns=8))
    conformal.calibrate(P, Y, 0.2).save(path)
    with pytest.raises(ValueError, match="built in"):
        conformal.load(path, score=wavy)


def test_a_random_score_is_known_by_its_name(tmp_path):
    rng = np.random.default_rng(0)
    noisy = named("noisy", lambda p: rng.random(p.shape) - p)
    (fitted := conformal.calibrate(P, Y, 0.2, noisy)).save(tmp_path / "p")
    assert conformal.load(tmp_path / "p", score=noisy) == fitted


def test_damaged_and_foreign_files(tmp_path):
    conformal.calibrate(P, Y, 0.2).save(path := tmp_path / "p.npz")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    np.save(tmp_path / "array.npy", P)
    np.savez(tmp_path / "other.npz", probs=P)
    others = [(tmp_path / name).read_bytes() for name in ("array.npy", "other.npz")]
    for content in b"", b"text", whole[:-99], whole[:2500] + bytes(99) + whole[2599:], *others:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            conformal.load(path)
    np.savez(path, **arrays | {"header": '{"format_version": 3}'})
    with pytest.raises(ValueError, match=r"version 3, but this release reads 1 to 2\. Upgrade"):
        conformal.load(path)
