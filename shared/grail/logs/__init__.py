"""Reading, checking, splitting and auditing logs."""
