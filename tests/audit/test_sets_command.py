"""`bayes-conformal sets`, against `conformal.calibrate` and sets worked out by hand."""

import csv
import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from simulate import classifier

from helpers import cli, conformal

(P, Y), (Q, Z) = classifier(300, classes=4), classifier(50, classes=4, seed=1)
NAMES = np.array(["oak", "elm", "ash", "yew"])


@pytest.fixture
def call(monkeypatch, tmp_path, capsys):
    """Run the command in a folder that has cal.csv and new.csv."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(P, columns=NAMES).assign(label=NAMES[Y]).to_csv("cal.csv", index=False)
    pd.DataFrame(Q, columns=NAMES).to_csv("new.csv", index=False)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["bayes-conformal", "sets", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        out, err = capsys.readouterr()
        rows = list(csv.DictReader(io.StringIO(out)))
        return SimpleNamespace(error=stopped.value.code, out=out, err=err, rows=rows)

    return call


def assert_sets(done, sets, names=NAMES):
    assert not done.error
    assert [int(row["row"]) for row in done.rows] == list(range(1, len(sets) + 1))
    assert [int(row["size"]) for row in done.rows] == sets.sum(axis=1).tolist()
    found = [set(row["set"].split("|")) - {""} for row in done.rows]
    assert found == [set(np.array(list(names))[each]) for each in sets]


def thr_sets(q, p=P, y=Y):
    return 1 - q <= np.sort(1 - p[np.arange(300), y])[285]  # ceil(301 x 0.95) = 286


@pytest.mark.parametrize("score", ["thr", "aps", "raps", "saps"])
def test_the_sets_are_those_of_calibrate(call, score):
    line, fitted = (
        f"cal.csv new.csv --alpha 0.2 --score {score}",
        conformal.calibrate(P, Y, 0.2, score),
    )
    assert_sets(call(f"{line} --seed 0"), fitted.predict(Q, 0))
    assert_sets(call(f"{line} --seed 3"), fitted.predict(Q, 3))
    # With one fixed seed, rows sent one at a time would all get the same random number.
    outputs = {call(line).out for _ in range(4)}
    assert (len(outputs) == 1) == (score == "thr")


def test_the_default_is_thr_with_the_most_probable_class_first(call):
    done = call("cal.csv new.csv")
    assert_sets(done, thr_sets(Q))
    assert [row["set"][:3] for row in done.rows] == NAMES[Q.argmax(axis=1)].tolist()
    assert (list(done.rows[0]), done.err) == (["row", "size", "set"], "")
    written = call("cal.csv new.csv --out out/sets.csv")
    assert (written.out, written.err) == ("", "Wrote out/sets.csv\n")
    assert Path("out/sets.csv").read_text("utf-8-sig") == done.out


@pytest.mark.parametrize("n", [1, 50])
@pytest.mark.parametrize("labels", [{}, {"label": "oak"}, {"label": "?"}, {"label": None}])
def test_new_rows_keep_their_ids_whatever_their_columns_and_labels(call, n, labels):
    ids = [f"{7 * i:04}" for i in range(n)]
    new = pd.DataFrame(Q[:n], columns=NAMES).assign(patient=ids, size="large", **labels)
    new.iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",")
    done = call("cal.csv new.csv")
    assert_sets(done, thr_sets(Q[:n]))
    assert list(done.rows[0]) == ["row", "index", "new_size", "patient", "size", "set"]
    assert [row["patient"] for row in done.rows] == ids


def test_other_columns_come_out_as_they_went_in(call):
    others = {"name": "A\xa0B\u3000C", "age": "31", "weight": "0.50", "remarks": ""}
    pd.DataFrame(Q, columns=NAMES).assign(**others).to_csv("new.csv", index=False)
    done = call("cal.csv new.csv")
    assert_sets(done, thr_sets(Q))
    assert all(others.items() <= row.items() for row in done.rows)


def test_arrays_and_logits(call):
    for name, array in {"probs": P, "labels": Y, "y": Y, "q": Q, "z": Z}.items():
        np.save(name, array)
    np.savez("a.npz", logits=np.log(P) + 2, labels=Y)
    np.savez("b.npz", logits=np.log(Q))
    for line in "probs.npy q.npy", "probs.npy y.npy q.npy z.npy", "a.npz b.npz --logits":
        assert_sets(call(line), thr_sets(Q), "0123")
    assert_sets(call("cal.csv q.npy"), thr_sets(Q))


@pytest.mark.parametrize("n", [1, 50])
def test_one_column_serves_for_two_classes(call, n):
    (p, y), q = classifier(300, classes=2), classifier(n, classes=2, seed=1)[0]
    names = np.array(["ham", "spam"])
    pd.DataFrame({"p_spam": p[:, 1], "label": names[y]}).to_csv("cal.csv", index=False)
    for k, name in enumerate(names):
        pd.DataFrame({name: q[:, k]}).to_csv("new.csv", index=False)
        assert_sets(call("cal.csv new.csv"), thr_sets(q, p, y), names)


def test_too_few_rows_and_empty_sets_each_get_a_line(call):
    few = call("cal.csv new.csv --alpha 0.001")
    assert_sets(few, np.ones(Q.shape, bool))
    assert "at least 999" in few.err
    empty = call("cal.csv new.csv --alpha 0.8")
    assert f"{sum(row['size'] == '0' for row in empty.rows)} of 50 sets are empty" in empty.err
    assert few.err.count("\n") == empty.err.count("\n") == 1


def test_names_survive_an_ascii_locale(call, monkeypatch):
    Path("cal.csv").write_text("猫,b,label\n.75,.25,猫\n.5,.5,b\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii"))
    call("cal.csv cal.csv")
    assert "猫|b" in stdout.buffer.getvalue().decode()


def test_copied_numbers_stay_numbers(call):
    Path("cal.csv").write_text("a,b,label\n.5,.5,a\n.5,.5,b\n")
    Path("new.csv").write_text("x,a,b\n-1.5,.75,.25\n-1+1,.75,.25\n")
    assert [row["x"] for row in call("cal.csv new.csv").rows] == ["-1.5", "'-1+1"]


def test_names_and_ids_stay_text(call):
    Path("cal.csv").write_text("=1+1,a|b,label\n.5,.5,=1+1\n.5,.5,a|b\n")
    Path("new.csv").write_text("@file,=1+1,a|b\n+x\x1b[2J,.75,.25\n")
    expected = {"row": "1", "'@file": "'+x\\x1b[2J", "size": "2", "set": '\'=1+1|"a|b"'}
    assert call("cal.csv new.csv").rows == [expected]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cal.csv new.csv --out ./new.csv", "one of the inputs"),
        ("cal.csv new.csv --out link", "one of the inputs"),
        ("probs.npy new.csv --out labels.npy", "one of the inputs"),
        ("cal.csv new.csv --out cal.csv/a", "cannot be written"),
        ("cal.csv --out a.csv", "CALIBRATION and NEW"),
        ("cal.csv none.csv --out a.csv", "does not exist"),
        ("new.csv cal.csv --out a.csv", "has no labels"),
        ("probs.npy new.csv --out a.csv", "classes differ"),
        ("cal.csv new.csv --alpha 5 --out a.csv", "alpha is 5"),
        ("cal.csv new.csv --score best --out a.csv", "'saps'"),
        ("cal.csv new.csv --logits --out a.csv", "already holds probabilities"),
    ],
)
def test_a_mistake_ends_in_one_message_and_touches_nothing(call, line, message):
    np.save("probs.npy", P)
    np.save("labels.npy", Y)
    Path("link").symlink_to("cal.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = call(line)
    assert message in done.error
    assert done.out == done.err == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["sets cal.csv new.csv", "audit cal.csv --json"])
def test_unbuffered_output_that_is_cut_short_is_an_error(call, command):
    nearly_full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
    code = f"{nearly_full}; from helpers import cli; cli.main()"
    with Path("out").open("wb") as out:
        line = [sys.executable, "-u", "-B", "-c", code, *command.split()]
        done = subprocess.run(line, stdout=out, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.startswith(b"Error: ")
