"""Pretrained networks: where their weights come from, and how they become layers."""
