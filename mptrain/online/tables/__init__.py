"""Tables as input. A run on text imports none of this."""
