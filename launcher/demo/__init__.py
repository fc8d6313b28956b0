"""A small stand-in for the P1 study's four programs. `python -m launcher.demo` replaces their `python`."""
