"""The rewrites that rules offer, as edits to the source text."""
