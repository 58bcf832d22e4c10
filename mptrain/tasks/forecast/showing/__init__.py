"""What people see of forecasts: their rows, their scores, their charts and their page."""
