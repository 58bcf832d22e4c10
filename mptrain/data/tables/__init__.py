"""Tables: their files, what their cells mean, and how columns become features."""
