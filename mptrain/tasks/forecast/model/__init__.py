"""The forecasting model: networks over scaled windows, blended with the local models."""
