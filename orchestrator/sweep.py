"""`python -m orchestrator.sweep FILE`: the same as `fairsweep sweep FILE`, for `ray job submit`."""

import sys

from orchestrator.cli import app, main

if __name__ == "__main__":
    main(lambda: app(["sweep", *sys.argv[1:]], prog_name="fairsweep"))
