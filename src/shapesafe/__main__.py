"""`python -m shapesafe`."""

import sys

from shapesafe.cli import main

if __name__ == "__main__":
    sys.exit(main())
