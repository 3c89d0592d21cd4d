"""Respondents: from a person, their known answers and a question, to the chance of each answer."""
