"""What a network is: layers, shapes, losses, optimiser settings, the model file."""
