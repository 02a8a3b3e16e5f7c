"""Runs tutorials as notebooks, and writes each beside its source as Markdown with pictures. The default is all."""

import re
import sys
from pathlib import Path

import jupytext
from nbclient import NotebookClient
from nbconvert import MarkdownExporter
from nbformat import NotebookNode

TUTORIALS = Path(__file__).resolve().parents[1] / "tutorials"

# nbconvert's own, but with output in fences, and pictures described by their cell's `alt`.
TEMPLATE = """
{% extends "markdown/index.md.j2" %}
{% block input %}
```python
{{ cell.source }}
```
{% endblock input %}
{% block stream %}
```text
{{ output.text.rstrip() }}
```
{% endblock stream %}
{% block data_svg %}
![{{ cell.metadata.alt }}]({{ output.metadata.filenames["image/svg+xml"] }})
{% endblock data_svg %}
"""


def to_markdown(notebook: NotebookNode, source: Path) -> tuple[str, dict[str, bytes]]:
    """The page, and its pictures by their paths from it."""
    resources = {"unique_key": source.stem, "output_files_dir": "images"}
    page, resources = MarkdownExporter(raw_template=TEMPLATE).from_notebook_node(notebook, resources)
    page = re.sub(r"(```\w.*?```)|\n{3,}", lambda match: match[1] or "\n\n", page, flags=re.DOTALL)  # Outside fences.
    footer = f"*`make tutorials` made this page from [{source.name}]({source.name}).*"
    return f"{page.strip()}\n\n{footer}\n", resources["outputs"]


def render(source: Path) -> None:
    notebook = jupytext.read(source)
    NotebookClient(notebook, coalesce_streams=True, resources={"metadata": {"path": TUTORIALS}}).execute()
    for cell in notebook.cells:
        for output in [each for each in cell.get("outputs", ()) if each.get("name") == "stderr"]:
            sys.stderr.write(output.text)  # Warnings hold paths and times, so they stay off the page.
            cell.outputs.remove(output)
    page, images = to_markdown(notebook, source)
    for old in TUTORIALS.glob(f"images/{source.stem}_*"):
        old.unlink()
    for name, image in images.items():
        (TUTORIALS / name).write_bytes(image)
    source.with_suffix(".md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(TUTORIALS.glob("[0-9]*.py"))):
        print(path.name, flush=True)
        render(path)
