"""`python -m clippipes`."""

import sys

from clippipes.cli import main

if __name__ == "__main__":
    sys.exit(main())
