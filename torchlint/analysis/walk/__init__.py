"""The abstract interpreter: one pass over the code, in execution order, that builds a trace."""
