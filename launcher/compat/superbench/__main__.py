"""The sweep's `on_finish`: python -m launcher.compat.superbench OUTPUT_DIR RUN_DIR"""

import sys

from launcher.compat.superbench.outputs import summarize
from launcher.errors import Refusal
from launcher.views.output import notices_shown

if __name__ == "__main__":
    with notices_shown():
        try:
            summarize(*sys.argv[1:])
        except (Refusal, OSError) as error:
            sys.exit(f"error: {error}")
