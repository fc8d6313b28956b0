"""What jobs really use: sampled while they run, and summed up afterwards."""
