"""python -m dnnlpy [check]"""

import argparse
import sys

from . import __version__
from ._ops.inspection import info
from ._tools import selfcheck

parser = argparse.ArgumentParser("python -m dnnlpy", description="What dnnlpy does on this CPU.")
parser.add_argument("command", nargs="?", choices=["check"], help="also run a conformance pass")
command = parser.parse_args().command
print(f"dnnlpy       {__version__}\n{info()}")
if command == "check":
    sys.exit(0 if selfcheck.run() else 1)
