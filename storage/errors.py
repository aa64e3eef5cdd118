"""What can go wrong with a work folder or a bundle."""

from routetune.configs.disk import StorageError
from routetune.configs.errors import InputError


class BusyError(StorageError):
    """Another process has the sweep, or the folder."""


class BundleError(InputError):
    """A bundle is damaged, does not fit this machine, or fails on its own sample."""

    def __init__(self, headline: str, faults: list[str], advice: str) -> None:
        super().__init__(headline, faults, advice)
        self.faults = faults

    def __str__(self) -> str:
        return f"{self.args[0]}: {'; '.join(self.faults)}. {self.args[2]}"
