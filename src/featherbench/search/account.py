"""What a search says of itself: each step's counts, and why any model is out."""

from pathlib import Path
from typing import ClassVar

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.layout import Layout, without_folders
from featherbench.core.records import Record
from featherbench.core.shape import InputShape
from featherbench.runs.search import Search, Tally, Tried
from featherbench.search.budget import Budget
from featherbench.search.space import architecture_in, matches


class Unbuilt(Record):
    """The reason that each model was not built, for when ``search.json`` lacks it.

    They are too many to keep in git.
    """

    REMEDY: ClassVar[str] = "Run `featherbench search` again."

    reasons: dict[str, str]

    @staticmethod
    def file(layout: Layout) -> Path:
        return layout.scratch / "search" / "unbuilt.json"


def fate_of(pattern: str, layout: Layout) -> dict[str, list[str]]:
    """Describe each model that matches. Those that got furthest come first."""
    if not layout.search.exists():
        raise FeatherbenchError("No search has ended here. Run `featherbench search` first.")
    search, file = Search.load(layout.search), Unbuilt.file(layout)
    built, unbuilt = search.finalists + search.others, {}
    if file.exists():
        unbuilt = Unbuilt.load(file).reasons
    found: dict[str, list[str]] = {}
    for each in built:
        if matches(pattern, each.listed_as) or matches(pattern, each.name):
            pixels = InputShape.of(each.image_size).pixels
            outcome = each.out or f"It is a finalist, as {each.name}."
            caveats = search.caveats if each.out and (each.scores or each.probe) else []
            line = " ".join([f"{pixels} px: {outcome}", *caveats])
            found.setdefault(each.listed_as, []).append(line)
    for name, reason in unbuilt.items():
        if matches(pattern, name):
            found.setdefault(name, [reason])
    if not found:
        hint = suggest(pattern, map(architecture_in, [*(e.listed_as for e in built), *unbuilt]))
        verb = "knew" if file.exists() else "built"
        raise FeatherbenchError(f'The last search {verb} no model "{pattern}".{hint}')
    return found


def with_outcomes(
    tried: list[Tried], finalists: list[Tried], budget: Budget, epochs: int
) -> list[Tried]:
    """Return all but the finalists, each with its reason, those that got furthest first."""
    leader = max(finalists[0].scores, default=None)

    def reason(each: Tried) -> str:
        if budget.is_tight(each) and not budget.is_tight(finalists[0]):
            return budget.too_near(each)
        if each.scores and leader is not None:
            level = any(max(kept.scores, default=0) <= max(each.scores) for kept in finalists)
            return (
                f"It reached {max(each.scores):.1f} on validation in {len(each.scores)} of "
                f"{epochs} epochs, and the leader {leader:.1f}."
            ) + (
                " Places go first to a safe model and to one size of each checkpoint."
                if level
                else ""
            )
        if each.probe is None:
            return "The race ended before its turn."
        best = max(other.probe or 0 for other in tried)
        return f"Its probe scored {each.probe:.1f}, and the best {best:.1f}. It did not race."

    others = (each for each in tried if each not in finalists)
    told = (
        each.model_copy(update={"out": without_folders(each.out or reason(each))})
        for each in others
    )
    return sorted(told, key=lambda each: (-max(each.scores, default=-1), -(each.probe or -1)))


def tallies(
    listed: int, shortlisted: int, finalists: list[Tried], others: list[Tried]
) -> list[Tally]:
    """Count the candidates that each step tried and kept.

    A step that had nothing to do is left out.
    """
    tried = finalists + others
    timed = [each for each in tried if each.fits is not None]
    probed = [each for each in tried if each.probe is not None or each.step == "probe"]
    raced = [each for each in tried if each.step == "race"]
    steps = [
        Tally(step="catalogue", tried=listed, kept=shortlisted),
        Tally(step="timing", tried=len(timed), kept=sum(bool(each.fits) for each in timed)),
        Tally(step="probe", tried=len(probed), kept=sum(e in raced + finalists for e in probed)),
        Tally(step="race", tried=len(raced), kept=sum(each in raced for each in finalists)),
    ]
    return [step for step in steps if step.tried]


def narrowed(search: Search, kept: list[str], reason: str) -> Search:
    """Return a search with only these finalists. The others are out for ``reason``."""
    finalists = [each for each in search.finalists if each.name in kept]
    left = [e.model_copy(update={"out": reason}) for e in search.finalists if e.name not in kept]
    others, catalogue = left + search.others, search.steps[0]
    steps = tallies(catalogue.tried, catalogue.kept, finalists, others)
    return search.model_copy(update={"finalists": finalists, "others": others, "steps": steps})
