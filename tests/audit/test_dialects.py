"""However a table is saved, it reads back as the arrays that it was made from."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulate import classifier

from helpers import audit
from helpers.audit.files import read
from helpers.audit.samples import as_sample
from helpers.audit.tables import Options

AWKWARD = [
    *("cat", "sea lion", "NA", "None", "=cmd", "<b>x</b>", "a,b", "c;d", 'say "hi"', "élan"),
    *("007", "1e3", "X", "id", "index", "#1", "n01440764", "C++", "C#", "true", "loss"),
]


def load(path, logits=False):
    return as_sample(read([path], Options(logits)), Options(logits))


def assert_holds(sample, probs, labels, names, atol=0):
    order = [sample.classes.index(name) for name in names]
    assert len(sample.classes) == len(names)
    np.testing.assert_allclose(sample.probs[:, order], probs, rtol=0, atol=atol)
    if labels is not None:
        assert [sample.classes[k] for k in sample.labels] == [names[k] for k in labels]


@st.composite
def saved_tables(draw, labelled):
    """Return a table's bytes, in a random dialect, with its probabilities, labels and names."""
    K, n = draw(st.integers(2, 12)), draw(st.integers(2, 30))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    probs = rng.multinomial(10**4, rng.dirichlet(np.ones(K), n)) / 10**4
    labels = probs.argmax(axis=1)
    if draw(st.booleans()):
        names = header = draw(st.permutations(AWKWARD))[:K]
        written = [names[k] for k in labels]
    else:
        names = [str(k) for k in range(K)]
        pattern = draw(st.sampled_from(["{}", "p{}", "X{}", "prob_{}", "Class {}", "P({})"]))
        header = [pattern.format(k) for k in names]
        written = [draw(st.sampled_from(["{}", "{}.0"])).format(k) for k in labels]

    delimiter = draw(st.sampled_from(",;\t"))
    mark = draw(st.sampled_from(".,"))
    style = draw(st.sampled_from(["{:.4f}", "{!r}", "{:.3E}", "{:.2%}", "per cent"]))

    def cell(p):
        text = f"{100 * p:.2f}" if style == "per cent" else style.format(p)
        return text.replace(".", mark)

    columns = [[name, *map(cell, p)] for name, p in zip(header, probs.T.tolist(), strict=True)]
    if labelled:
        columns.append([draw(st.sampled_from(["label", "Label", "LABEL"])), *written])
    if draw(st.booleans()):
        columns.append(["file", *(f"img {i}.png" for i in range(n))])
    columns = draw(st.permutations(columns))
    for name in draw(st.sampled_from([[], [""], ["Unnamed: 0", ""]])):
        columns.insert(0, [name, *map(str, rng.permutation(n))])
    columns += [[""] * (n + 1)] * draw(st.integers(0, 2))
    rows = [list(row) for row in zip(*columns, strict=True)]
    for place in draw(st.lists(st.integers(0, n), max_size=3)):
        rows.insert(place, draw(st.sampled_from([[], [""] * len(columns)])))
    title = draw(st.sampled_from([None, "Predictions", "Run 7, with a label; 2024"]))

    text = io.StringIO()
    ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    if draw(st.booleans()):
        text.write(f"sep={delimiter}{ending}")
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([[title], *rows] if title else rows)
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return text.getvalue().encode(encoding), probs, labels, names


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@settings(max_examples=100)
@given(saved_tables(labelled=True))
def test_random_tables_in_random_dialects_read_back_exactly(scratch, saved):
    content, *expected = saved
    (scratch / "a.csv").write_bytes(content)
    assert_holds(load(scratch / "a.csv"), *expected)


@settings(max_examples=100)
@given(saved_tables(labelled=False))
def test_so_do_shifted_tables_without_labels(scratch, saved):
    content, probs, labels, names = saved
    (scratch / "b.csv").write_bytes(content)
    np.savez(scratch / "a.npz", probs=probs, labels=np.array(names)[labels], classes=names)
    like = load(scratch / "a.npz")
    sample = as_sample(read([scratch / "b.csv"], Options(), like.columns), Options(), like)
    assert_holds(sample, probs, None, names)


P, Y = classifier(200, classes=11)
NUMBERS = [str(k) for k in range(11)]
FRAME = pd.DataFrame(P).assign(label=Y)


def figures(found):
    kept = {k: v for k, v in vars(found).items() if k not in ("source", "notes")}
    return kept | {"recommendation": found.recommendation | {"steps": None}}


def savetxt(path, **options):
    np.savetxt(path, np.column_stack([P, Y]), **options)


def round_trip(path):
    FRAME.to_csv(path)
    pd.read_csv(path, dtype=str).to_csv(path)


def like_r(prefix, first, **options):
    frame = FRAME.set_axis([*(f"{prefix}{k + first}" for k in range(11)), "label"], axis=1)
    frame.index = [str(i + 1) for i in range(len(frame))]
    return lambda path: frame.to_csv(path, quoting=csv.QUOTE_NONNUMERIC, **options)


WRITERS = {
    "pandas": FRAME.to_csv,
    "pandas, twice": round_trip,
    "pandas, reset_index": lambda path: FRAME.reset_index().to_csv(path),
    "pandas, two indices": FRAME.set_index([Y, Y.cumsum()]).to_csv,
    "pandas, a named index": FRAME.rename_axis("patient").to_csv,
    "columns sorted as text": FRAME.rename(columns=str).sort_index(axis=1).to_csv,
    "other columns": FRAME.assign(pred=Y, weight=0.5, split="test", notes=None).to_csv,
    "a statistic": lambda p: FRAME.rename(columns=str).assign(loss=0.25, id=1).to_csv(p),
    "write.csv": like_r("X", 0),
    "write.csv2": like_r("V", 1, sep=";", decimal=","),
    "write.table": like_r("V", 1, sep=" ", index_label=False),
    "write.table, tabs": like_r("X", 0, sep="\t", index_label=False),
    "savetxt": lambda path: savetxt(path, header=" ".join([*NUMBERS, "label"])),
    "savetxt, commas": lambda p: savetxt(p, delimiter=", ", header=", ".join([*NUMBERS, "label"])),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_real_writers_give_the_arrays_result(tmp_path, writer):
    WRITERS[writer](tmp_path / "a.txt")
    found = audit.from_files(tmp_path / "a.txt", shifted=tmp_path / "a.txt")
    expected = audit.from_arrays(P, Y, shifted={str(tmp_path / "a.txt"): (P, Y)})
    assert figures(found) == figures(expected)


def test_columns_and_labels_that_both_count_from_one(tmp_path):
    FRAME.assign(label=Y + 1).rename(columns=lambda k: k if k == "label" else f"X{k + 1}").to_csv(
        tmp_path / "a.csv"
    )
    assert_holds(load(tmp_path / "a.csv"), P, Y, [str(k + 1) for k in range(11)])


@pytest.mark.parametrize("style", ["%.2f", "%.3f", "%.4f", "%.3g"])
def test_rounded_rows_are_accepted(tmp_path, style):
    FRAME.to_csv(tmp_path / "a.csv", float_format=style)
    sample = load(tmp_path / "a.csv")
    # A cell moves by half a unit, and rescaling by at most the 11 half units that a sum is off.
    assert_holds(sample, P, Y, NUMBERS, atol=12 / 2 / 10 ** int(style[2]))
    np.testing.assert_allclose(sample.probs.sum(axis=1), 1, atol=0.002)


def test_tied_probabilities_give_one_result_in_any_column_order(tmp_path):
    frame = pd.DataFrame(P.round(2), columns=list("kjihgfedcba"))
    frame["label"] = frame.columns[Y]
    frame.to_csv(tmp_path / "a.csv")
    frame.iloc[:, ::-1].to_csv(tmp_path / "b.csv")
    a, b = (audit.from_files(tmp_path / name).sets["cred"] for name in ("a.csv", "b.csv"))
    assert a == b


@pytest.mark.parametrize(
    ("text", "classes", "labels"),
    [
        ("prob_Cat,prob_Dog,label\n.25,.75,dog\n.5,.5,CAT", ["Cat", "Dog"], [1, 0]),
        (".pred_class,.pred_a,.pred_b,label\nb,.25,.75,b\na,.5,.5,a", ["a", "b"], [1, 0]),
        ("a.b,c.d,label\n.25,.75,c-d\n.5,.5,a b", ["a.b", "c.d"], [1, 0]),
        ("A,a,label\n.25,.75,a\n.5,.5,A", ["A", "a"], [1, 0]),
        ("a,\xe9,label\n.25,.75,e\u0301\n.5,.5,a", ["a", "\xe9"], [1, 0]),
        ("007,7,label\n.25,.75,7\n.5,.5,007", ["007", "7"], [1, 0]),
        ("-1,1,label\n.25,.75,1.0\n.5,.5,-1.0", ["-1", "1"], [1, 0]),
        ("p0,p1,label\n.25,.75,TRUE\n.5,.5,FALSE", ["0", "1"], [1, 0]),
        ("dog,cat,label\n.25,.75,1\n.5,.5,0", ["dog", "cat"], [1, 0]),
        ("win,loss,label\n.25,.75,win\n.5,.5,win", ["win", "loss"], [0, 0]),
        ("a,b,confidence,label\n.25,.75,.75,b\n.5,.5,.5,a", ["a", "b"], [1, 0]),
        ("class_name,label,p0,p1\nrust,1,.25,.75\nscab,0,.5,.5", ["0", "1"], [1, 0]),
        ('a,b,label\n.25,.75,b\n,,\n\xa0,,\n.5,.5,"a"', ["a", "b"], [1, 0]),
        ("a b , c , label\n.25 , .75 , c\n.5 , .5 , a b", ["a b", "c"], [1, 0]),
        ('a, b, label\n.25, .75, "b"\n.5, .5, "a"', ["a", "b"], [1, 0]),
        pytest.param("\n" * 500 + "a,b,label\n.25,.75,b\n.5,.5,a", ["a", "b"], [1, 0], id="blanks"),
        ("p_001,p_010,label\n.25,.75,010\n.5,.5,001", ["001", "010"], [1, 0]),
        ("X001,X010,label\n.25,.75,010\n.5,.5,001", ["001", "010"], [1, 0]),
        ("p_001,p_010,label\n.25,.75,10\n.5,.5,1", ["1", "10"], [1, 0]),
        ("p_18_25,p_26_35,label\n.25,.75,26_35\n.5,.5,18_25", ["18_25", "26_35"], [1, 0]),
        ("prob_false,prob_true,label\n.25,.75,true\n.5,.5,false", ["false", "true"], [1, 0]),
        ("prob_ER+,prob_ER-,label\n.25,.75,ER-\n.5,.5,ER+", ["ER+", "ER-"], [1, 0]),
        ("ER+_prob,ER-_prob,label\n.25,.75,ER-\n.5,.5,ER+", ["ER+", "ER-"], [1, 0]),
        ("p_-1,p_1,label\n.25,.75,1\n.5,.5,-1", ["-1", "1"], [1, 0]),
        ("0.5,1.0,label\n.25,.75,1.0\n.5,.5,0.5", ["0.5", "1.0"], [1, 0]),
        ("a,b,label,tags\n.25,.75,b,x|y\n.5,.5,a,x|z", ["a", "b"], [1, 0]),
        ("Title\na,b,label,tags\n.25,.75,b,x;y\n.5,.5,a,x;z", ["a", "b"], [1, 0]),
        ("a,b,label\n25,75,1\n50,50,0", ["a", "b"], [1, 0]),
        ("a\tb\tlabel\tnote\n1\t.25\t.75\tb\t\n2\t.5\t.5\ta\tx", ["a", "b"], [1, 0]),
        (',"file\nname",a,b,label\n0,x,.25,.75,b\n1,y,.5,.5,a', ["a", "b"], [1, 0]),
        ("p1,label\n.75,1\n.5,0", ["0", "1"], [1, 0]),
        ("p0,label\n.25,1\n.5,0", ["0", "1"], [1, 0]),
        ("p_spam;label\n0,75;spam\n0,5;ham", ["ham", "spam"], [1, 0]),
        ("a,b,label\r\n25 %,75 %,b\r\n50%,50%,a\r\n", ["a", "b"], [1, 0]),
    ],
)
def test_spellings_of_classes(tmp_path, text, classes, labels):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert_holds(load(tmp_path / "a.csv"), [[0.25, 0.75], [0.5, 0.5]], labels, classes)


@pytest.mark.parametrize(
    ("classes", "text"),
    [
        (["a", "b"], "text,a,b\nhi; there,0.25,0.75"),
        (["a", "b"], "id;a;b\nSmith, J;0,25;0,75"),
        (["0", "1"], "p1\n0,75"),
        (["0", "1"], "1\n0,75"),
        (["250.01", "401.9"], "250.01,401.9\n0.25,0.75"),
    ],
)
def test_a_later_table_of_one_row(tmp_path, classes, text):
    np.savez(tmp_path / "a.npz", probs=np.full((2, 2), 0.5), labels=classes, classes=classes)
    (tmp_path / "b.csv").write_text(text)
    like = load(tmp_path / "a.npz")
    sample = as_sample(read([tmp_path / "b.csv"], Options(), like.columns), Options(), like)
    assert_holds(sample, [[0.25, 0.75]], None, classes)


def test_logits_and_log_probabilities(tmp_path):
    pd.DataFrame(np.log(P) + 3).assign(label=Y).to_csv(tmp_path / "a.csv")
    assert_holds(load(tmp_path / "a.csv", logits=True), P, Y, NUMBERS, atol=1e-14)
    (tmp_path / "b.csv").write_text("a,b,label\n-inf,0,b\n−1,−1,a", "utf-8")
    assert_holds(load(tmp_path / "b.csv", logits=True), [[0, 1], [0.5, 0.5]], [1, 0], "ab")


def test_rows_may_span_lines(tmp_path):
    note = np.where(np.arange(len(Y) * 10) % 7, "plain", "two\nlines" + ", and more" * 20)
    pd.concat([FRAME] * 10).assign(note=note).to_csv(tmp_path / "a.csv")
    assert_holds(load(tmp_path / "a.csv"), np.tile(P, (10, 1)), np.tile(Y, 10), NUMBERS)


def test_what_is_left_out_is_reported(tmp_path):
    (tmp_path / "a.csv").write_text("Title\nfile,a,b,label\nx.png,.5,.5,a\ny.png,.5,.5,b")
    notes = " ".join(audit.from_files(tmp_path / "a.csv").notes)
    assert "skipped 1 row(s) of text above the header" in notes
    assert "left out the column(s) 'file'" in notes


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("cp1252", ["crème", "très"]),
        ("cp1251", ["да", "не"]),
        ("cp1252", ["ärlig", "å"]),
        ("cp1252", ["é", "não é"]),
        ("utf-8", ["狗", "猫"]),
        ("utf-8", ["limão", "maçã"]),
        ("utf-16-le", ["cat", "dog"]),
    ],
)
def test_encodings(tmp_path, encoding, names):
    p, y = classifier(200, classes=2)
    frame = pd.DataFrame(p, columns=names).assign(label=np.array(names)[y])
    frame.to_csv(tmp_path / "a.csv", encoding=encoding, index=False)
    sample = load(tmp_path / "a.csv")
    assert_holds(sample, p, y, names)
    assert (f"read as {encoding}" in " ".join(sample.notes)) == encoding.startswith("cp")


def test_rows_that_stray_quotes_may_have_hidden_get_a_note(tmp_path):
    (tmp_path / "a.csv").write_text('a,b,label,file\n.5,.5,a,"x\n.5,.5,b,y"\n.5,.5,b,z')
    assert "a stray quote has hidden rows" in " ".join(load(tmp_path / "a.csv").notes)
