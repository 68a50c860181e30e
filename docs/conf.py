"""Builds the manual as a site: ``sphinx-build -c docs -W . build/site``.

The source folder is the repository's root, so a relative link leads to the same file on the site as
in the repository. The navigation and the API reference are appended to pages as they are read, so
neither needs a list of its own, and the Markdown files stay free of Sphinx's directives.
"""

import inspect
import re
import shutil
from pathlib import Path
from typing import Any

import click
from sphinx.application import Sphinx

import daskssl
from daskssl.cli.main import main as commands

project = "daskssl"
release = daskssl.__version__
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "pipelines/README.md", "storage/FORMAT.md"]
exclude_patterns = [".*", "build", "samples"]  # These are large, and need not be searched.
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3
default_role = "py:obj"  # A name in backticks links to its entry, if it has one.
autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_member_order = "bysource"
napoleon_use_ivar = True
napoleon_use_param = False  # It would repeat a description that several parameters share.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"daskssl {release}"
html_show_copyright = False
html_copy_source = False

HELP_WIDTH = 88


def navigation(readme: str) -> str:
    """Return a hidden table of contents for each of the README's tables of pages."""
    trees = []
    for table in re.findall(r"(?:^\|.*\n)+", readme.partition("## Documentation")[2], re.M):
        caption = table.split("|")[1].strip()
        pages = re.findall(r"\]\(([\w/-]+)\.md\)", table)
        trees.append("\n".join(["```{toctree}", f":caption: {caption}", ":hidden:", *pages, "```"]))
    return "\n\n".join(trees)


def autodoc(*lines: str) -> str:
    """Wrap a directive for Markdown. Docstrings are reStructuredText."""
    return "\n".join(["```{eval-rst}", *lines, "```"])


def api_reference() -> str:
    """Return an entry for each public name, in sections by its kind, and each command's help."""
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Methods": [], "Errors": []}
    for name in daskssl.__all__:
        value = getattr(daskssl, name)
        if not inspect.isclass(value):
            sections["Functions"].append(autodoc(f".. autofunction:: daskssl.{name}"))
        elif issubclass(value, daskssl.Error):
            sections["Errors"].append(autodoc(f".. autoexception:: daskssl.{name}"))
        elif value is daskssl.Method:
            members = "   :members: system, coupling, fixed"  # The others are for built-in methods.
            sections["Methods"].insert(0, autodoc(".. autoclass:: daskssl.Method", members))
        elif issubclass(value, daskssl.Method):
            sections["Methods"].append(autodoc(f".. autoclass:: daskssl.{name}"))
        elif value is daskssl.Source:  # Its members are for the readers of files.
            sections["Classes"].append(autodoc(".. autoclass:: daskssl.Source"))
        else:
            sections["Classes"].append(autodoc(f".. autoclass:: daskssl.{name}", "   :members:"))
    sections["The estimator"] = [
        autodoc(
            ".. autoclass:: daskssl.estimator.LabelSpreader",
            "   :members: fit, predict, predict_proba",
        )
    ]
    sections["Commands"] = [command_help(name) for name in commands.commands]
    return "\n\n".join("\n\n".join([f"## {title}", *parts]) for title, parts in sections.items())


def command_help(name: str) -> str:
    """Return a section with what ``daskssl NAME --help`` prints."""
    group = click.Context(
        commands, info_name="daskssl", terminal_width=HELP_WIDTH, **commands.context_settings
    )
    text = click.Context(commands.commands[name], group, info_name=name).get_help()
    return f"### daskssl {name}\n\n```text\n{text}\n```"


def extend_page(app: Sphinx, page: str, source: list[str]) -> None:
    """Append what is generated to the two pages that have any."""
    if page == root_doc:
        source[0] += "\n" + navigation(source[0])
    elif page == "docs/api":
        source[0] += "\n" + api_reference()


def spell_out_citations(app: Sphinx, *arguments: Any) -> None:
    """Turn a docstring's footnotes into plain text, since many on one page have the number 1."""
    lines = arguments[-1]
    text = re.sub(r"(\[\d+\])_", r"\1", "\n".join(lines))
    lines[:] = re.sub(r"\.\. (\[\d+\])", r"*  \1", text).split("\n")


def write_index(app: Sphinx, error: Exception | None) -> None:
    """Copy the front page to the name that web servers look for."""
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", extend_page)
    app.connect("autodoc-process-docstring", spell_out_citations)
    app.connect("build-finished", write_index)
