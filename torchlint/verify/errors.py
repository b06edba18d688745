"""The error that ends `torchlint verify` with a message and exit status 2."""


class CannotVerify(Exception):
    pass
