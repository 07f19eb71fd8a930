"""Reading nn-Meter's JSON graphs."""
