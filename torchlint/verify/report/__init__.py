"""The ways in which the verifier shows its outcomes."""
