"""How large a run of the course is."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cmlib.errors import unknown

if TYPE_CHECKING:
    from cmlib.recipes import Recipe


@dataclass(frozen=True)
class Profile:
    name: str
    max_seeds: int | None  # None for as many as a chapter asks for
    cell_timeout: int  # seconds

    @property
    def tiny(self) -> bool:
        return self.name == "smoke"

    @property
    def fine_tunes(self) -> bool:
        return self.name == "paper"

    def scale(self, recipe: "Recipe") -> "Recipe":
        return replace(recipe, hidden=16, embedding=4, epochs=2) if self.tiny else recipe


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("smoke", 2, 600),
        Profile("laptop", None, 4 * 3600),
        Profile("paper", None, 30 * 24 * 3600),
    )
}


def get_profile(name: str) -> Profile:
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]
