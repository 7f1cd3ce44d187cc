"""What CloudAI keeps beside a trajectory file, and in the user's configuration."""
