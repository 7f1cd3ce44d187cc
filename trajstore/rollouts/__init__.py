"""The rollout buffer: a durable stand-in for the buffer servers of slime and SAfactory."""
