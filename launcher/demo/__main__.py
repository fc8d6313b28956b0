"""Take an interpreter's command line, and run the stand-in for the program that it names."""

import os
import sys


def main(words: list[str]) -> int:
    print("DEMO, not the real study: a small NumPy model on generated images.", flush=True)
    # BLAS reads these when NumPy is imported. Threads slow small products and reorder their sums.
    for library in ("OMP", "OPENBLAS", "MKL", "BLIS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    from launcher.demo.flags import parse
    from launcher.demo.programs import PROGRAMS

    split = 2 if words[:1] == ["-m"] else 1
    name = " ".join(words[:split])
    if name not in PROGRAMS:
        print(f'error: no program is named "{name}". The choices are: {", ".join(PROGRAMS)}.', file=sys.stderr)
        return 2
    program, used, unused = PROGRAMS[name]
    try:
        program(parse(name, used.split(), unused.split(), words[split:]))
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
