"""python -m dnnlpy [check | replay LOG]"""

import argparse
import signal
import sys

from . import __version__
from ._ops.inspection import info
from ._tools import replay, selfcheck, trial


def positive(text: str) -> float:
    if not 0 < float(text) <= 1e6:
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m dnnlpy", description="What dnnlpy does on this CPU."
    )
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("check", help="also run a conformance pass")
    what = "run the primitives of a ONEDNN_VERBOSE log here, and check their answers"
    add = commands.add_parser("replay", help=what, description=what).add_argument
    add("log", nargs="?", default="-", metavar="LOG", help="a file; by default standard input")
    add("--top", type=count, metavar="N", help="only the N primitives with the most logged time")
    add("--timeout", type=positive, default=120, metavar="S", help="for each primitive (120)")
    add("--memory", type=positive, metavar="GB", help="for each primitive (half of the machine's)")
    add("--encoding", default="utf-8", help="of the log (utf-8)")
    return parser


def _replay(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if options.log == "-" and sys.stdin.isatty():
        parser.error("replay needs a LOG, or one piped into it")
    memory = options.memory * 1e9 if options.memory else trial.memory_limit()
    source = 0 if options.log == "-" else options.log
    try:
        log = open(source, encoding=options.encoding, errors="replace")  # noqa: SIM115
    except (OSError, LookupError) as error:
        parser.error(f"cannot read the log: {error}")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as other commands do under `| head`
    try:
        with log:
            return replay.run(log, options.top, memory, options.timeout)
    except UnicodeError as error:
        parser.error(f"the log is not in {options.encoding}: {error}")
    except KeyboardInterrupt:
        return 130


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.command == "replay":
        return _replay(parser, options)
    print(f"dnnlpy       {__version__}\n{info()}")
    return 1 if options.command == "check" and not selfcheck.run() else 0


if __name__ == "__main__":
    sys.exit(main())
