"""Behavioural studies: question types, designs, playing them, and their analysis, power and report."""
