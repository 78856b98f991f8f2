"""A Sphinx extension: the navigation, a page for each program, and the README as the home page."""

import re
import shutil
from pathlib import Path

PROGRAMS = ("examples/*", "recipes/*", "benchmarks/*")


def navigation(readme):
    """The README's last section lists the pages, in a group for each bold title."""
    for title, links in re.findall(r"^- \*\*(.+?):\*\* (.*(?:\n  .*)*)", readme.split("## Manual")[1], re.M):
        pages = re.findall(r"\]\(([^)#]+\.md)\)", links)
        yield "\n".join(["```{toctree}", ":hidden:", f":caption: {title}", *pages, "```\n"])


def read(app, name, source):
    if name == app.config.root_doc:
        source[0] = "\n".join([source[0], *navigation(source[0])])
    elif any(Path(name).match(pattern) for pattern in PROGRAMS):
        source[0] = f"---\norphan: true\n---\n# {name}.py\n\n````python\n{source[0]}````\n"


def finish(app, error):
    if not error:
        shutil.copy(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", read)
    app.connect("build-finished", finish)
