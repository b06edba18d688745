"""Queries and wording that several rules share."""
