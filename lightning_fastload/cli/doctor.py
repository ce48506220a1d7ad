"""`fastload doctor`: describe this machine, and say which backends it can run and how to get the others."""

import argparse
import shutil
import sys

from lightning_fastload.core.checks import check_number
from lightning_fastload.doctor.report import as_json, as_text
from lightning_fastload.doctor.survey import DEFAULT_TIMEOUT_S, survey

_LONGEST_TIMEOUT_S = 86_400


def main(command: str, arguments: list[str]) -> int:
    epilog = "Changes nothing, and exits with 0 whatever it finds."
    parser = argparse.ArgumentParser(prog=f"fastload {command}", description=__doc__, epilog=epilog)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="after which a library counts as hung (default: %(default)g)",
    )
    flags = parser.parse_args(arguments)
    timeout_s = check_number("--timeout", flags.timeout, 0, _LONGEST_TIMEOUT_S, exclusive=True)
    if sys.stderr.isatty():
        print("Trying each library in a process of its own ...", file=sys.stderr)
    machine = survey(timeout_s)
    print(as_json(machine) if flags.json else as_text(machine, shutil.get_terminal_size((120, 24)).columns))
    return 0
