"""Long work that can be resumed: plan units, run each into a part, finish from the parts."""
