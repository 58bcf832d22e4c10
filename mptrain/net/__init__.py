"""What a network is: layers, shapes, costs, optimiser settings, the model file."""
