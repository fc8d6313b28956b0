"""From config files and overrides to a checked sweep. The only user of Hydra."""
