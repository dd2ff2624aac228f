"""How to read a log."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LogSettings:
    """The `[log]` table. All but `discrete` name a table's columns, where they differ from ours."""

    discrete: bool | None = None
    """Whether actions are choices. Unset, one column of whole numbers from 0 up is."""
    episode: str | None = None
    """The column that tells episodes apart."""
    step: str | None = None
    """The column that orders an episode's rows."""
    obs: str | tuple[str, ...] | None = None
    """The observation's columns in order, or the prefix of numbered ones."""
    action: str | tuple[str, ...] | None = None
    """The action's columns in order, or the prefix of numbered ones."""
    reward: str | None = None
    """The reward's column."""
    terminal: str | None = None
    """The column that is true where the task ended."""
    timeout: str | None = None
    """The column that is true where the episode was cut."""
    next_obs: str | tuple[str, ...] | None = None
    """The next observation's columns in order, or the prefix of numbered ones."""
    propensity: str | None = None
    """The column with the probability (or density) of the logged action."""
    log_prob: str | None = None
    """The column with its logarithm."""
