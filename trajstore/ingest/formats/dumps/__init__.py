"""The rollouts that trainers write to files, and files of conversations."""
