"""What is ambiguous, damaged, unsafe or too large is refused, with the place and the cause."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from simulate import classifier

from helpers import audit

P, Y = classifier(300, classes=3)
GOOD = "a,b,label\n0.25,0.75,b\n\n0.5,0.5,a\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "0.5,,a", r"row 3 \(line 5\), column 'b': the cell is empty"),
        (GOOD + "NA,0.5,a", r"row 3 \(line 5\), column 'a': the cell is empty, or holds text"),
        (GOOD + "0.5,#DIV/0!,a", r"line 5\), column 'b': the cell is empty, or holds text"),
        (GOOD + "0.5,inf,a", r"line 5\), column 'b': the cell is empty, or holds text"),
        (GOOD + "0.5,0.5,", r"line 5\): '' is the label, but matches none"),
        (GOOD + "0.5,0.5,NA", r"line 5\): 'NA' is the label, but matches none"),
        (GOOD + "0.5,0.5,c", r"line 5\): 'c' is the label, but matches none"),
        (GOOD + "0.5,0.5,0", r"line 5\): '0' is the label, but matches none"),
        (GOOD + "0.5,0.5", r"line 5\): it has 2 cells, but the header has 3"),
        (GOOD + "0,5,0,5,a", r"line 5\): it has 5 cells"),
        ("a,b,label\n.5,.5,a\n.5,.5,a,7", r"line 3\): it has 4 cells"),
        ("a,b,label\n.5,.5,a,7\n.5,.5,a\n", r"line 3\): it has 3 cells, but the header has 4"),
        ('a,b,label,file\n.5,.5,a,"x,y"\n.5,.5,a\n', r"line 3\): it has 3 cells"),
        (GOOD + "True,0.5,a", r"line 5\), column 'a': the cell is empty, or holds text"),
        (GOOD + GOOD, r"line 5\), column 'a': the cell is empty, or holds text"),
        (GOOD + "0.5,0.47,a", r"line 5\): 0.97 is the sum.*--logits"),
        (GOOD + "50,50,a", r"line 5\), column 'a': 50.0 is not a probability"),
        (GOOD + "2,-1,a", r"line 5\), column 'a': 2.0 is not a probability.*--logits"),
        ('a,b,label,file\n.5,.5,a,"x\n.5,.5,b,y\n.5,.5,b,"z"', "line 4.*a quotation mark"),
        ("a,b,c,label\n.2,.2,.2,a\n.2,.2,.2,b", "0.6 is the sum"),
        ("p0,p1,label\n.5,.5,1\n.5,.5,2", r"row 2 \(line 3\): '2' is the label.*count from 1"),
        ("a,b,label\n.5,.5,1\n.5,.5,2", r"row 2 \(line 3\): '2' is the label.*count from 1"),
        ("p0,p1,label\n.5,.5,0\n.5,.5,0.5", "'0.5' is the label, but matches none"),
        ("p0,p1,label\n.5,.5,0\n.5,.5,-1", "'-1' is the label, but matches none"),
        ("p0,p1,p3,label\n.5,.5,0,0\n.5,.5,0,2", "'2' is the label, but matches none"),
        (
            "a,b,label\n%,%,name\n.5,.5,a\n.5,.5,b",
            r"line 2\), column 'a': the cell is empty, or holds text",
        ),
        ("a,a,label\n.5,.5,a\n.5,.5,a", "names a class twice"),
        ("a,b,label,Label\n.5,.5,a,a\n.5,.5,a,b", "more than one 'label' column"),
        ("a,,label\n.5,.5,a\n.5,.5,a", "has no header"),
        ("0.5,0.5,a\n" + GOOD, "no header above the numbers on line 1"),
        ("a,b,label,,,\n.5,.5,a,1,2,3\n.5,.5,b,1,2,3", "a row that names every column"),
        ('a\tb\tlabel\tt\n.5\t.5\ta\t"Hi" he said\n.5\t.5\tb\tx', "line 2.*quoted as a whole"),
        ("0.5,1.5,truth\n.5,.5,0.5\n.5,.5,1.5", "the classes' names.*--label-column"),
        ("a,b,truth\n.5,.5,a\n.5,.5,b", "has no labels.*called 'label'"),
        ("0.25,0.75,1\n0.5,0.5,0", "has no header"),
        ("p,label\n.5,a\n.5,b", "one column of numbers"),
        ("file,label\nx,a\ny,b", "no column of probabilities"),
        ("a,b,label\n.5,.5,a", "has one row"),
        ("a,b,label\n", "has no rows"),
        ("\n\n", "has no rows"),
        (GOOD + "\0", "is not text"),
        (GOOD + '"' + "x" * 200_000, "quotation mark"),
    ],
    ids=lambda value: value[-40:].replace("\0", ""),
)
def test_faults_in_a_table(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=f"a.csv.*{message}"):
        audit.from_files(tmp_path / "a.csv")


@pytest.mark.parametrize(("row", "cause"), [("0.5,,a", ", column 'b'"), ("0.5,0.5", ": it has 2")])
def test_a_fault_deep_in_a_long_file_is_placed_exactly(tmp_path, row, cause):
    (tmp_path / "a.csv").write_text(GOOD + "0.5,0.5,a\n" * 20_000 + f"{row}\n")
    with pytest.raises(ValueError, match=rf"row 20003 \(line 20005\){cause}"):
        audit.from_files(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,c\n.5,.5", "classes differ.*'a', 'c'.*'a', 'b'"),
        ("a,c,label\n.5,.5,c", "classes differ"),
        ("a,b,c\n.5,.25,.25", "0.75 is the sum.*'a', 'b' were taken for the classes"),
        ("0,1\n.5,.5", "classes differ.*'0', '1'"),
        ("b,a,label\n.5,.5,0", "labels are positions, but its columns are not in the order"),
        ("a,b,label\n.5,.5,a\n.5,.5,", r"line 3\): '' is the label, but matches none"),
        (".25,.75\n.5,.5", "has no header"),
    ],
)
def test_faults_in_a_shifted_table(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(GOOD)
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(ValueError, match=f"b.csv.*{message}"):
        audit.from_files(tmp_path / "a.csv", shifted=[tmp_path / "b.csv"])


def test_labels_one_off_are_caught_even_without_the_last_class():
    with pytest.raises(ValueError, match="count from 1"):
        audit.from_arrays(P[Y < 2], Y[Y < 2] + 1)
    with pytest.raises(ValueError, match="favour another column"):
        audit.from_arrays(P[Y > 0], Y[Y > 0], classes=[1, 2, 3])
    assert "no row has the label '0'" in audit.from_arrays(P[Y > 0], Y[Y > 0]).notes[0]


def test_positions_are_refused_once_named_columns_have_moved(tmp_path):
    frame = pd.DataFrame(P, columns=["oak", "elm", "ash"]).assign(label=Y)
    frame.sort_index(axis=1).to_csv(tmp_path / "a.csv")
    with pytest.raises(ValueError, match="columns may be in another order"):
        audit.from_files(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probs": np.log(P)}, r"row 0 \(from 0\), column 0.*--logits"),
        ({"logits": True}, "already holds probabilities"),
        ({"probs": 100 * P, "logits": True}, "already holds probabilities"),
        ({"probs": np.full((300, 3), -np.inf), "logits": True}, "every logit is -inf"),
        ({"probs": np.where(np.equal(P, P[7, 1]), np.nan, P)}, r"row 7 \(from 0\), column 1.*NaN"),
        ({"probs": np.stack([P, P])}, r"probs.mean\(axis=0\)"),
        ({"probs": P + 0j}, "complex"),
        ({"probs": np.zeros((0, 3)), "labels": []}, "must have shape"),
        ({"labels": Y + 1}, "count from 1"),
        ({"labels": Y[1:]}, "there are 300 rows"),
        ({"labels": np.eye(3)[Y]}, "one-hot"),
        ({"labels": np.array(["oak", "elm", "ash"])[Y]}, "as `classes`"),
        ({"labels": [*Y[1:], None]}, "row 299.*'None' is the label"),
        ({"classes": ["a", "b"]}, "2 names"),
        ({"classes": ["a", "b", "a"]}, "a name of its own"),
        ({"shifted": P}, "must be a dict"),
        ({"shifted": {"night": P[:, :2]}}, "night: its classes differ.*2 columns.*3 classes"),
        ({"alpha": 5}, "alpha is 5"),
    ],
)
def test_faults_in_arrays(arguments, message):
    with pytest.raises(ValueError, match=message):
        audit.from_arrays(**{"probs": P, "labels": Y} | arguments)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_refused_unopened(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")] * len(P))
    np.savez(tmp_path / "a.npz", probs=P, labels=trap)
    np.save(tmp_path / "b.npy", np.stack([trap, trap], axis=1))
    (tmp_path / "c.npy").write_bytes(pickle.dumps(trap))
    for name in "a.npz", "b.npy", "c.npy":
        with pytest.raises(ValueError, match="pickle"):
            audit.from_files(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_other_files(tmp_path):
    np.savez_compressed(tmp_path / "good.npz", probs=P, labels=Y)
    whole = (tmp_path / "good.npz").read_bytes()
    np.savez(tmp_path / "keys.npz", P, Y)
    np.save(tmp_path / "p.npy", P)
    np.save(tmp_path / "y.npy", Y)
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    pd.DataFrame(P).to_csv(tmp_path / "a.csv.gz")
    (tmp_path / "cut.npz").write_bytes(whole[:-100])
    (tmp_path / "flipped.npz").write_bytes(whole[:900] + bytes(50) + whole[950:])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "p.npy").read_bytes()[:-8])
    for name, message in {
        "keys.npz": "no array called 'probs': it has 'arr_0', 'arr_1'",
        "p.npy": "has no labels",
        "y.npy": "holds labels, not probabilities",
        "book.xlsx": "is not text",
        "a.csv.gz": "is not text",
        "cut.npz": "damaged",
        "flipped.npz": "damaged",
        "cut.npy": "damaged",
        "none.csv": "does not exist",
        "": "not a plain file",
    }.items():
        with pytest.raises(ValueError, match=message):
            audit.from_files(tmp_path / name)


def test_a_stray_column_does_not_pass_silently_for_a_logit(tmp_path):
    path, names = tmp_path / "a.csv", np.array(["a", "b", "c"])
    table = pd.DataFrame(np.log(P), columns=names).assign(label=names[Y])
    for weight in 40.5, -9.5:
        table.assign(weight=weight).to_csv(path)
        with pytest.raises(ValueError, match=r"'weight', which may not be logits.*--class-column"):
            audit.from_files(path, logits=True)
    assert audit.from_files(path, logits=True, class_columns="?").class_names == ["a", "b", "c"]


def test_a_lone_column_in_per_cent_is_not_only_blamed_on_logits():
    with pytest.raises(ValueError, match="If they are per cent, divide them by 100"):
        audit.from_arrays([12.5, 80], [0, 1])
