"""The command line: parses options, calls the API, prints the result."""

import sys
from typing import NoReturn


def main() -> NoReturn:
    try:
        from backup_tool.cli import program

        program.main()
    except KeyboardInterrupt:  # while the program was still loading, or already ending
        if sys.stderr:
            sys.stderr.write("Interrupted.\n")
        sys.exit(130)
