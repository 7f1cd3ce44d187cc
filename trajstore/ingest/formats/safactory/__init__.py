"""SAfactory's database of rollout steps."""
