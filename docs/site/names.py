"""A Sphinx extension: every public name must be in the reference, and code that names one links to it."""

import re
from collections import Counter

from docutils import nodes
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

import clippipes
from clippipes import testing


def require_all(app, env):
    documented = env.domains["py"].objects
    for module in (clippipes, clippipes.recipes, testing):
        for name in module.__all__:
            if name != "recipes" and f"{module.__name__}.{name}" not in documented:
                logging.getLogger(__name__).warning(f"{module.__name__}.{name} is not in docs/api")


def require_docstring(app, kind, name, value, options, lines):
    if kind != "data" and not any(lines):
        logging.getLogger(__name__).warning(f"{name} has no docstring")


def targets(env):
    """Each entry of the reference, by the ways to write it. A plain word such as `split` may be anything."""
    entries = {name: entry for name, entry in env.domains["py"].objects.items() if not entry.aliased}
    last_parts = Counter(name.rpartition(".")[2] for name in entries)
    found = {}
    for name, entry in entries.items():
        dotted, last = name.removeprefix("clippipes."), name.rpartition(".")[2]
        found[f"cp.{dotted}"] = entry
        if "." in dotted:
            found[dotted] = found[dotted.replace("Loader.", "loader.")] = entry
        if last_parts[last] == 1 and entry.objtype != "attribute" and re.search("[A-Z_]|^shard$", last):
            found[last] = entry
    return found


def link(app, tree, page):
    if page == "docs/migration":  # It names other libraries' classes.
        return
    known = targets(app.env)
    for code in list(tree.findall(nodes.literal)):
        entry = known.get(re.sub(r"\([^()]*\)$", "", code.astext()))
        if entry and not isinstance(code.parent, nodes.reference | nodes.title | nodes.inline):
            code.replace_self(make_refnode(app.builder, page, entry.docname, entry.node_id, code.deepcopy()))


def setup(app):
    app.connect("autodoc-process-docstring", require_docstring)
    app.connect("env-check-consistency", require_all)
    app.connect("doctree-resolved", link)
