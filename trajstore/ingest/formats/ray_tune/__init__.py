"""Ray Tune's results: a folder for the experiment, and in it a folder for each trial."""
