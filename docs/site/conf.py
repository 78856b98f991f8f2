"""The site's Sphinx settings. Its source folder is the repository, so links work in both places."""

import sys
from pathlib import Path

import clippipes

sys.path.insert(0, str(Path(__file__).parent))

project = "clippipes"
release = clippipes.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "pages",
    "names",
]

root_doc = "README"
source_suffix = {".md": "markdown", ".py": "markdown"}  # `pages` turns a program into a page.
include_patterns = ["*.md", "docs/**.md", "examples/*.py", "recipes/*.py", "benchmarks/lerobot_policy.py"]
myst_heading_anchors = 3
smartquotes_action = "D"  # Only dashes.

default_role = "literal"
add_module_names = False
autodoc_default_options = {"undoc-members": True}  # So that `names` sees them.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_rtype = False
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"clippipes {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False
copybutton_exclude = ".linenos, .gp, .go"
