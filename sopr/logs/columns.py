"""Which of a table's columns play which part in a log."""

import re
from collections.abc import Sequence

from sopr.delimited import fold
from sopr.errors import InputError
from sopr.logs.settings import LogSettings

_NAMES = {
    "episode": ("episode", "episode_id"),
    "step": ("step", "timestep"),
    "obs": ("obs", "observation", "observations", "state"),
    "action": ("action", "actions", "act"),
    "reward": ("reward", "rewards"),
    "terminal": ("terminal", "terminals", "terminated"),
    "timeout": ("timeout", "timeouts", "truncated"),
    "next_obs": ("next_obs", "next_observation", "next_observations", "next_state"),
    "propensity": ("propensity", "propensities"),
    "log_prob": ("log_prob", "log_probs"),
}
VECTORS = ("obs", "action", "next_obs")
REQUIRED = ("episode", "obs", "action", "reward")
EXPECTED = "episode, obs_0…, action and reward (other names are mapped in the [log] settings)"


def find_roles(names: Sequence[str], settings: LogSettings) -> dict[str, list[str]]:
    """The folded `names` that play each part, in order. A part that none plays is left out."""
    roles = {}
    for role, usual in _NAMES.items():
        given = getattr(settings, role)
        if isinstance(given, tuple):
            wanted = [fold(name) for name in given]
            found = wanted if set(wanted) <= set(names) else []
        else:
            stems = usual if given is None else (fold(given),)
            found = next(filter(None, (_named(stem, names, role in VECTORS) for stem in stems)), [])
        if found:
            roles[role] = found
    return roles


def _named(stem: str, names: Sequence[str], vector: bool) -> list[str]:
    if stem in names:
        return [stem]
    numbered = [name for name in names if vector and re.fullmatch(rf"{stem}_?\d+", name)]
    return sorted(numbered, key=_number)


def _number(name: str) -> int:
    return int(re.split(r"\D", name)[-1])


def check_roles(names: Sequence[str], settings: LogSettings, source: object) -> None:
    """Refuse a table that lacks a needed or a mapped column, or skips a numbered one."""
    roles = find_roles(names, settings)
    for role in _NAMES:
        given = getattr(settings, role)
        if role not in roles and (given or role in REQUIRED):
            raise InputError(
                f"{source}: expected a column for {role} ({given or role}), found: "
                f"{', '.join(names)[:200]}. Name it with the setting log.{role}."
            )
        if len(found := roles.get(role, [])) > 1 and not isinstance(given, tuple):
            numbers = [_number(name) for name in found]
            if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
                raise InputError(
                    f"{source}: expected {role} columns numbered without gaps or repeats, "
                    f"found: {', '.join(found)[:200]}."
                )
