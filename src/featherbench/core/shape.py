"""The shape of a model's input, and how a photo is brought to it."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator

Fit = Literal["stretch", "pad", "crop"]
Levels = tuple[float, float]

SMALLEST_SIDE, LARGEST_SIDE = 8, 2048


def _checked_size(given: object) -> int | tuple[int, int]:
    """Validate a size: a side, or a height and a width. A square is always one number."""
    sides = list(given) if isinstance(given, list | tuple) else [given, given]
    whole = [side for side in sides if type(side) is int and SMALLEST_SIDE <= side <= LARGEST_SIDE]
    if not len(sides) == len(whole) == 2:
        raise ValueError(
            f"{given!r} is not a size. Give whole pixels from {SMALLEST_SIDE} to {LARGEST_SIDE}: "
            "one number such as 160, or [height, width] such as [120, 160]."
        )
    return InputShape(whole[0], whole[1]).size


ImageSize = Annotated[int | tuple[int, int], BeforeValidator(_checked_size)]


@dataclass(frozen=True)
class InputShape:
    """The size of a model's input, and how photos are fitted to it.

    ``stored`` is the shape that photos take first, for a variant that is cut from the store.

    ``levels`` are the values in a file that become black and white, where the dataset sets them.
    Without ``to_srgb``, the colour space that a file states is ignored.
    """

    height: int
    width: int
    fit: Fit = "stretch"
    stored: "InputShape | None" = None
    levels: Levels | None = None
    to_srgb: bool = True

    @classmethod
    def of(
        cls,
        size: ImageSize,
        fit: Fit = "stretch",
        stored_size: ImageSize | None = None,
        levels: Levels | None = None,
        to_srgb: bool = True,
    ) -> Self:
        height, width = (size, size) if isinstance(size, int) else size
        stored = cls.of(stored_size, fit) if stored_size else None
        return cls(height, width, fit, stored, levels, to_srgb)

    @property
    def size(self) -> ImageSize:
        """As ``params.yaml`` and the records write it."""
        return self.height if self.height == self.width else (self.height, self.width)

    @property
    def fields(self) -> dict[str, Any]:
        """The fields of a record that ``of`` reads back."""
        stored_size = self.stored.size if self.stored else None
        fields = {"image_size": self.size, "image_fit": self.fit, "stored_size": stored_size}
        return fields | ({"levels": self.levels} if self.levels else {})

    @property
    def chw(self) -> tuple[int, int, int]:
        return 3, self.height, self.width

    @property
    def direct(self) -> Self:
        """The same input, whatever way a photo takes to it."""
        return replace(self, stored=None, levels=None, to_srgb=True)

    @property
    def pixels(self) -> str:
        """``160``, or ``120x160`` with the height first, as flags and tables spell it."""
        return str(self.height) if self.height == self.width else f"{self.height}x{self.width}"

    def __str__(self) -> str:
        return (
            f"{self.pixels} px" + {"stretch": "", "pad": ", padded", "crop": ", cropped"}[self.fit]
        )

    def covers(self, height: int, width: int) -> bool:
        return height <= self.height and width <= self.width

    def only_enlarges(self, height: int, width: int) -> bool:
        """Say whether such an image can be kept whole, with no shrinking, padding or cropping."""
        alike = height * self.width == width * self.height
        return self.covers(height, width) and (self.fit == "stretch" or alike)


def parse_size(text: str) -> ImageSize:
    """Parse an image size. This is the inverse of ``InputShape.pixels``."""
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise ValueError(f'"{text}" is not a size. Give 160, or the height and width as 120x160.')
    return _checked_size(int(sides[0]) if len(sides) == 1 else [int(side) for side in sides])
