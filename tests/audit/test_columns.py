"""Which column is the truth, and which are classes: guessed only when that is safe, or named."""

import json

import numpy as np
import pandas as pd
import pytest
from simulate import classifier

from helpers import audit, cli

P, Y = classifier(600, classes=2, temperature=0.3)
TOP, SCORES = P.argmax(axis=1), {"Score_0": P[:, 0].round(4), "Score_1": P[:, 1].round(4)}
ACCURACY = np.mean(TOP == Y)
FLAGS = "--label-column and --class-column.*label_column and class_columns"


@pytest.fixture
def save(tmp_path):
    def save(name="a.csv", /, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.mark.parametrize("truth", [Y, np.array(["no", "yes"])[Y]])
@pytest.mark.parametrize("cut_off", [0.5, 0.3])
def test_a_label_column_of_predictions_is_not_taken_for_the_truth(save, truth, cut_off):
    path = save(churn=truth, Label=1 * (P[:, 1] > cut_off), **SCORES)
    with pytest.raises(ValueError, match=f"may hold its predictions, and 'churn'.*{FLAGS}"):
        audit.from_files(path)
    with pytest.raises(ValueError, match="and 'churn' the true classes"):
        audit.from_files(save("b.csv", label=Y, **SCORES), shifted=path)


def test_the_truth_can_be_named(save, capsys):
    path, new = save(churn=Y, Label=TOP, **SCORES), save("new.csv", Label=TOP, **SCORES)
    found = audit.from_files(path, shifted=[path, new], label_column="churn")
    assert [each["accuracy"] for each in (vars(found), *found.shifted)] == [ACCURACY] * 2 + [None]
    flags = ["--label-column", "churn", "--class-column", "Score_*"]
    cli.app(["audit", str(path), *flags, "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["sets"] == found.sets
    assert audit.from_files(save(label=TOP, y_true=Y, **SCORES)).accuracy == ACCURACY


def test_a_model_that_is_never_wrong_gets_a_note(save):
    alone = save(label=TOP, class_name=np.array(["no", "yes"])[TOP], split="test", **SCORES)
    named = save("b.csv", label=TOP, sex=Y, **SCORES)
    for found in audit.from_files(alone), audit.from_files(named, label_column="label"):
        assert "may hold its predictions" in " ".join(found.notes)
    assert not audit.from_arrays(P, Y).notes


@pytest.mark.parametrize("score", [P.max(axis=1), P[:, 0], P[:, 1]])
def test_a_lone_column_is_not_guessed_to_be_class_1s(save, score):
    with pytest.raises(ValueError, match=f"'score', which may or may not be.*{FLAGS}"):
        audit.from_files(save(label=Y, prediction=TOP, score=score))


def test_a_lone_column_is_read_if_it_is_named(save):
    named_by_flag = audit.from_files(save(label=Y, score=P[:, 1]), class_columns="score")
    assert named_by_flag.accuracy == ACCURACY
    assert "read as that of class 1" in named_by_flag.notes[0]
    for k in 0, 1:
        assert audit.from_files(save(label=Y, id=7, **{f"p{k}": P[:, k]})).accuracy == ACCURACY


@pytest.mark.parametrize("name", ["score", "confidence", "top1"])
def test_a_lone_column_that_looks_like_a_confidence_must_be_named(save, name):
    path = save(label=Y, **{name: P.max(axis=1)})
    with pytest.raises(ValueError, match=f"{name}.*{FLAGS}"):
        audit.from_files(path)
    assert audit.from_files(path, class_columns=name).accuracy == Y.mean()


@pytest.mark.parametrize("name", ["class_name", "class_description", "output_file", "score_band"])
def test_text_is_no_class_whatever_it_is_called(save, name):
    found = audit.from_files(save(**{name: np.array(["a", "b"])[Y]}, label=Y, **SCORES))
    assert (found.classes, found.accuracy) == (2, ACCURACY)


def test_classes_can_be_named_among_other_numbers(save):
    path = save(age=40.5, **{"no [a]": P[:, 0], "yes": P[:, 1]}, label=Y)
    with pytest.raises(ValueError, match=f"'age'.*{FLAGS}"):
        audit.from_files(path)
    assert audit.from_files(path, class_columns=["yes", "no [a]"]).accuracy == ACCURACY
    with pytest.raises(ValueError, match=r"no --class-column 'p_\*' in 'age'"):
        audit.from_files(path, class_columns="p_*")
    with pytest.raises(ValueError, match=f"a column called 'truth'.*{FLAGS}"):
        audit.from_files(path, label_column="truth")


def test_an_array_of_labels_can_be_named(tmp_path):
    np.savez(tmp_path / "a.npz", probs=P, labels=TOP, truth=Y)
    assert audit.from_files(tmp_path / "a.npz", label_column="truth").accuracy == ACCURACY


@pytest.mark.parametrize(
    "text",
    [
        "a,b,truth\n.5,.5,a\n.5,.5,b",
        "a,b,label,Label\n.5,.5,a,a\n.5,.5,a,b",
        "a,b,c,label\n.5,.5,.5,a\n.5,.25,.5,b",
        "a,b,c,label\n.5,.5,,c\n.5,.5,.5,b",
        "a,b,,label\n.4,.4,.2,a\n.4,.4,.2,b",
        "a,b,label\n.5,.5,c\n.5,.5,d",
        "file,label\nx,a\ny,b",
        "p,label\n.5,a\n.5,b",
    ],
)
def test_every_refusal_about_columns_mentions_the_flags(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=FLAGS):
        audit.from_files(tmp_path / "a.csv")


def test_the_classes_are_the_columns_that_sum_to_one(save):
    p, y = classifier(600, classes=4)
    p[:, 3] += p[:, 2]
    p[:, 2] = 0
    y[y == 2] = 3  # so no label names the column of zeros
    classes = {f"p{k}": p[:, k] for k in range(4)}
    found = audit.from_files(save(**classes, label=y, weight=1e-4, confidence=p.max(axis=1), age=7))
    assert found.sets == audit.from_arrays(p, y).sets


def test_a_number_in_a_name_is_not_taken_for_a_label(save):
    found = audit.from_files(save(normal=P[:, 0], type1=P[:, 1], label=Y))
    assert (found.class_names, found.accuracy) == (["normal", "type1"], ACCURACY)
    with pytest.raises(ValueError, match="'C2' is the label, but matches none"):
        audit.from_files(save(A1=P[:, 0], B2=P[:, 1], label=np.array(["A1", "C2"])[Y]))


def test_a_later_lone_column_is_the_calibration_column_of_its_name(save):
    clean = save(V1=P[:, 0], V2=P[:, 1], label=Y)
    found = audit.from_files(clean, shifted=save("b.csv", V1=P[:, 0], label=Y))
    assert found.shifted[0]["accuracy"] == ACCURACY


@pytest.mark.parametrize(
    ("others", "model"),
    [
        ({"sex_0": TOP, "sex_1": 1 - TOP}, {"neg": P[:, 0], "pos": P[:, 1]}),
        ({"0": 1 - Y, "1": Y}, {"p0": P[:, 0], "p1": P[:, 1]}),
        ({"top1": 1 * (TOP == Y)}, {"prob": P[:, 1]}),
        ({"pred_1": TOP}, {"score": P[:, 1]}),
    ],
)
def test_zeros_and_ones_are_not_taken_for_the_model(save, others, model):
    path = save(**others, **model, label=Y)
    with pytest.raises(ValueError, match=FLAGS):
        audit.from_files(path)
    assert audit.from_files(path, class_columns=list(model)).accuracy == ACCURACY


@pytest.mark.parametrize("name", ["top5", "x2"])
def test_a_number_in_its_name_does_not_make_a_column_a_logit(save, name):
    path = save(logit_0=np.log(P[:, 0]), logit_1=np.log(P[:, 1]), label=Y, **{name: 0.5})
    with pytest.raises(ValueError, match=f"'{name}', which may not be logits.*{FLAGS}"):
        audit.from_files(path, logits=True)
    assert audit.from_files(path, logits=True, class_columns="logit_*").accuracy == ACCURACY


@pytest.mark.parametrize("others", [{}, {"confidence": P.max(axis=1)}])
@pytest.mark.parametrize(("rare", "dtype"), [(1e-11, "f8"), (1e-8, "f4"), (1e-4, "f8")])
def test_a_rare_class_that_no_label_names_is_kept(save, rare, dtype, others):
    cat, dog = (P * (1 - rare)).astype(dtype).T
    path = save(cat=cat, dog=dog, owl=rare, label=np.array(["cat", "dog"])[Y], **others)
    found = audit.from_files(path, shifted=save("b.csv", cat=cat / 2, dog=dog / 2, owl=0.5))
    assert found.class_names == ["cat", "dog", "owl"]
