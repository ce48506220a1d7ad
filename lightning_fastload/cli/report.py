"""`fastload report`: one HTML page from the callbacks' records."""

import argparse
from pathlib import Path

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.monitor.output.record import read_records


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}", description="Make one self-contained HTML page from the records of some runs."
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a report_dir, or one record in it")
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: %(default)s")
    options = parser.parse_args(arguments)
    records = [record for run in options.runs for record in read_records(run.expanduser())]
    output = options.output.expanduser()
    if output.is_dir():
        output /= "report.html"
    if output.suffix.lower() == ".json" or any(output.resolve() == record.path.resolve() for record in records):
        raise ConfigError(f"--output {output} looks like a record. Name an .html file.")

    # Matplotlib takes a second to import, which a mistyped path should not wait for.
    from lightning_fastload.monitor.output.page import render

    page = render(records)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror or error}.") from error
    print(f"Wrote {output}")
    return 0
