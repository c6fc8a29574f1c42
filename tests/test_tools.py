"""The checks that guard the book must be able to fail."""

import check_notebooks
import check_site
import nbformat


def test_notebook_pairs(tmp_path):
    source, twin = tmp_path / "a.py", tmp_path / "a.ipynb"
    source.write_text("# %%\nx = 1\n")
    assert check_notebooks.problems(tmp_path) == ["a needs both a .py and an .ipynb."]
    check_notebooks.write(source)
    assert check_notebooks.problems(tmp_path) == []

    notebook = nbformat.read(twin, as_version=4)
    notebook.cells[0].outputs = [nbformat.v4.new_output("stream", text="1")]
    nbformat.write(notebook, twin)
    source.write_text("# %%\nx = 2\n")
    assert check_notebooks.problems(tmp_path) == [
        "a.ipynb differs from a.py.",
        "a.ipynb holds outputs.",
    ]


def test_built_pages(tmp_path):
    (tmp_path / "a.html").write_text('<script defer src="https://example.org/x.js"></script>')
    (tmp_path / "stray.html").touch()
    assert check_site.problems("root: a\nchapters:\n  - file: b.ipynb", tmp_path) == [
        "b was not built.",
        "stray is not in _toc.yml.",
        "a loads https://example.org/x.js, so it would not work offline.",
    ]
