"""`python -m tickwell` is the `tickwell` command. With no arguments, it is the demonstration."""

import sys

from tickwell._cli.main import run

if __name__ == "__main__":
    sys.exit(run(sys.argv[1:], "python -m tickwell"))
