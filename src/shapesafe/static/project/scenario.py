"""What a check takes for granted about how a script is run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

GPU: Final = "a GPU"


@dataclass
class Scenario:
    """Defaults, configuration values and the machine. Each is named as a message would name it."""

    arguments: tuple[str, ...] | None = None
    """The script's command line, if the user has given it."""
    withheld: Collection[str] = ()
    is_open: bool = False
    """Whether everything is withheld."""
    used: dict[str, None] = field(default_factory=dict)
    has_options: bool = False
    """Whether an option was taken at its default."""
    has_skipped: bool = False
    """Whether the script passed over a branch, which other options may take."""

    def assume(self, name: str) -> bool:
        """Whether this may be taken for granted. If not, the caller treats it as unknown."""
        if self.is_open or name in self.withheld:
            return False
        self.used[name] = None
        return True

    def assume_option(self, name: str) -> bool:
        """Likewise for an option's value, which is certain once the command line is given."""
        if self.arguments is not None:
            return True
        self.has_options = True
        return self.assume(name)

    def assume_file(self, name: str) -> bool:
        """Likewise for what a file holds now."""
        return self.arguments is not None or self.assume(name)
