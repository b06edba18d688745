# Copy to .github/workflows/torchlint.yml, and set the repository variable
# TORCHLINT_REPOSITORY to the git URL that you install torchlint from.
name: torchlint

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  torchlint:
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install torchlint
        env:
          TORCHLINT_REPOSITORY: ${{ vars.TORCHLINT_REPOSITORY }}
        run: pip install "git+${TORCHLINT_REPOSITORY:?set this repository variable}"

      # Drop these two steps, and the job's permissions, if you do not use code scanning.
      - name: Write SARIF
        run: torchlint --output-format sarif --exit-zero > torchlint.sarif
      - uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: torchlint.sarif
          category: torchlint

      - name: Annotate findings, and fail if there are any
        run: torchlint --output-format github
