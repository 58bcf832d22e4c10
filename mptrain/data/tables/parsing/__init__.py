"""The one place where cells become numbers, dates and times."""
