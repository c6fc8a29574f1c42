"""The line under a notebook's title that says how to run it."""

import base64
from pathlib import Path

from nbformat import NotebookNode


def add_line(notebook: NotebookNode, path: Path, up: str, on_colab: str | None) -> None:
    """Offer the file at `path`, and Colab if there is a link. The badge would need the network."""
    notebook.cells = [c for c in notebook.cells if "colab-button" not in c.metadata.get("tags", [])]
    # In the link itself: on a site opened from its files, a browser would only display a file.
    content = f"data:application/x-ipynb+json;base64,{base64.b64encode(path.read_bytes()).decode()}"
    start = f'<a class="colab" href="{on_colab}">Open in Colab</a> Or, to' if on_colab else "To"
    line = (
        f'<p class="run-it">{start} run it on your own machine, '
        f'<a href="{up}book/users.html#install">install the package</a>, '
        f'<a download="{path.name}" href="{content}">download this notebook</a> '
        "and open it in Jupyter.</p>"
    )
    title, _, rest = notebook.cells[0].source.partition("\n")
    notebook.cells[0].source = f"{title}\n\n{line}\n\n{rest}"
