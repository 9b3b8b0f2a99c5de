"""How large a run of the course is."""

from dataclasses import dataclass

from cmlib.errors import unknown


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
