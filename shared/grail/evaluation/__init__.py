"""How close a simulator comes to people it has not seen."""
