import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a user's `random.py` would be run in place of Python's.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]
    from torchlint.cli import main

    sys.exit(main())
