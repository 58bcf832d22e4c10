"""How the CPU engine stores and runs transformer blocks whose weights stand still."""
