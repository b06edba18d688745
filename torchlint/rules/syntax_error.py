"""The file, or a notebook cell, cannot be read as Python 3.

## What it does

Reports a file that torchlint could not lint, with the line and the cause: a syntax error, Python 2 source, mixed tabs
and spaces, bytes that do not fit the file's encoding, a binary file, a damaged notebook, or code beyond the limits of
size and nesting. In a notebook only the broken cell is left out.

## Why it matters

No other rule has seen this code, so silence would look like a clean result. For that reason `--select` does not turn
this rule off. `--ignore TL001`, `per-file-ignores` and `exclude` do.

## Example

```python
print "loss", loss
```

Use instead:

```python
print("loss", loss)
```

## Under flake8

flake8 reports a file that does not parse itself, as E999, and `--select TL` hides that. Use `--select TL,E999`.
"""
