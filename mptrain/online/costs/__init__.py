"""Learning from costs: contextual bandits and cost-sensitive classes."""
