- id: torchlint
  name: torchlint
  description: Find where PyTorch code wastes memory
  entry: torchlint --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: torchlint-fix
  name: torchlint --fix
  description: Find where PyTorch code wastes memory, and apply the safe fixes
  entry: torchlint --force-exclude --fix
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
