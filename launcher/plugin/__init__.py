"""Behind the Hydra launcher plugins: a multirun of the user's own program, as an ordinary sweep."""
