"""--init-from: carries a trained model over to a run whose columns or classes may differ."""
