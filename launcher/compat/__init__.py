"""Other tools' files in, a sweep out."""
