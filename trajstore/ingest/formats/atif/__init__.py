"""Agent trajectories in ATIF, with the rewards that Harbor keeps beside them."""
