"""A job as one self-contained bash script."""
