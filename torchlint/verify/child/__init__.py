"""The side of the verifier that imports torch and runs the script."""
