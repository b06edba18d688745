"""The language server: findings on unsaved text, with their fixes."""
