"""The libcst trees that are walked and edited, each made when it is first needed."""
