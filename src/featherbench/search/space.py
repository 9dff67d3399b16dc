"""The models and sizes that ``params.yaml`` puts up for a search."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from featherbench.core.config import Config, SearchConfig
from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.layout import Layout
from featherbench.core.shape import SMALLEST_SIDE, InputShape
from featherbench.core.study import Variant, split_cut
from featherbench.models.catalogue import CATALOGUE
from featherbench.models.checkpoints import (
    Checkpoint,
    Counts,
    binds_derived_models,
    licence_of,
    published,
)
from featherbench.models.inputs import describe_model, own_source
from featherbench.models.sources import fetch, is_on_disk
from featherbench.runs.search import Tried
from featherbench.search.prior import prior_of

SIDES = (32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224)

# A first guess at the share of a network's weights and of its work that each cut stage leaves.
_WEIGHTS_LEFT, _WORK_LEFT = 0.14, 0.7
_LARGEST_TO_CUT = 30e6
_CUT_POINTS = 3

# Among the names that timm and torchvision use. The last two are for research alone.
_NON_COMMERCIAL = re.compile(r"-nc-|noncommercial|apple-amlr|seer-license")


@dataclass(frozen=True, eq=False)
class SearchEntry:
    """A checkpoint, or an architecture when training from scratch. ``shapes`` ascend.

    ``named`` is for one that the user asked for by its whole name, and ``own_name`` for a variant
    of the user's that is to be tried just as it is. ``top1`` is published, and ``prior`` is what
    the search expects of it. One that the search has cut has its ``whole``.
    """

    name: str
    variant: Variant
    family: str
    counts: Counts
    shapes: list[InputShape]
    source: str | None
    licence: str | None = None
    top1: float | None = None
    named: bool = False
    on_disk: bool = False
    own_name: bool = False
    whole: "SearchEntry | None" = None

    @cached_property
    def prior(self) -> float:
        if self.whole:
            return self.whole.prior - _CUT_POINTS * (self.variant.cut or 0)
        return prior_of(self.name, self.top1, self.counts)

    @property
    def architecture(self) -> str:
        return architecture_in(self.name)

    def name_at(self, shape: InputShape) -> str:
        plain = self.name.removeprefix("timm/").replace("torchvision/", "tv_")
        return self.name if self.own_name else re.sub(r"\W", "_", f"{plain}_{shape.pixels}px")

    def variant_at(self, shape: InputShape) -> Variant:
        return self.variant.model_copy(update={"image_size": shape.size})

    def cut_by(self, stages: int) -> "SearchEntry":
        variant, counts = self.variant.model_copy(update={"cut": stages}), self.counts
        work = _WORK_LEFT**stages
        counts = replace(
            counts,
            params=round(counts.params * _WEIGHTS_LEFT**stages),
            gmacs=counts.gmacs * work,
            small_gmacs=counts.small_gmacs and counts.small_gmacs * work,
            activations=round(counts.activations * work**0.5),
            layers=round(counts.layers * work),
        )
        return replace(self, name=variant.network, variant=variant, counts=counts, whole=self)

    def blank(self, shape: InputShape) -> Tried:
        return Tried(
            name=self.name_at(shape),
            model=self.variant.model,
            cut=self.variant.cut,
            image_size=shape.size,
            listed_as=self.name,
            licence=self.licence,
            imagenet_top1=self.top1,
            gmacs=round(self.counts.gmacs_at(shape.height * shape.width), 6),
        )


def architecture_in(name: str) -> str:
    """Return the architecture, such as ``resnet18``, of any timm or torchvision checkpoint."""
    library, _, rest = name.partition("/")
    return rest.partition(".")[0] if library in ("timm", "torchvision") else name


def matches(pattern: str, name: str) -> bool:
    """Say whether a pattern matches a model's name.

    It may match with or without the library and the checkpoint's tag, in any case, or as one of the
    catalogue's nine.
    """
    pattern, name = pattern.strip().lower(), split_cut(name)[0].lower()
    if pattern in CATALOGUE and architecture_in(name) == CATALOGUE[pattern].architecture.name:
        return True
    forms = (name, name.partition(".")[0], name.rpartition("/")[2], architecture_in(name))
    return any(fnmatchcase(form, pattern) for form in forms)


def read_space(config: Config, layout: Layout) -> tuple[list[SearchEntry], dict[str, str]]:
    """Return the search space, and why the settings leave out each other published checkpoint."""
    search, shapes = config.search, _shapes(config)
    for key, patterns in (("models", search.models), ("exclude", search.exclude)):
        for pattern in patterns:
            if not any(matches(pattern, each.model) for each in published()):
                hint = suggest(pattern, {architecture_in(each.model) for each in published()})
                raise FeatherbenchError(
                    f'params.yaml: search.{key}: "{pattern}" matches no published checkpoint.'
                    f"{hint} A * stands for any text. Other models go in search.candidates."
                )
    entries: dict[str, SearchEntry] = {}
    left_out = {}
    for each in published():
        if reason := _unwanted(each, config):
            left_out[each.model] = reason
            continue
        entry = _published(each, shapes, config, layout)
        key = entry.name if entry.source else entry.architecture
        if (entry.top1 or 0) > (entries.setdefault(key, entry).top1 or 0):
            entries[key] = entry
    own = list(_own(config, shapes, layout))
    taken = {re.sub(r"_\d+px$", "", entry.name_at(shapes[0])) for entry in own}
    rest = (e for e in entries.values() if e.name_at(shapes[0]).rpartition("_")[0] not in taken)
    if not (found := [*own, *rest]):
        named = (each for each in published() if _matched(each, search) and _barred(each, search))
        barred = (f" {each.model}: {left_out[each.model]}" for each in named)
        raise FeatherbenchError(f"params.yaml: search leaves no candidate.{next(barred, '')}")
    if search.schedule == "pretrained":
        whole = [e for e in found[len(own) :] if e.counts.params <= _LARGEST_TO_CUT or e.named]
        found += [entry.cut_by(stages) for entry in whole for stages in search.cuts]
    return found, left_out


def _shapes(config: Config) -> list[InputShape]:
    """Return the input shapes to search.

    By default, they are the study's and the usual sizes below it, in its proportions.
    """
    stored = config.shape
    sizes = config.search.sizes or [stored.size] + [
        (round(stored.height * side / longer), round(stored.width * side / longer))
        for longer in [max(stored.height, stored.width)]
        for side in SIDES
        if side < longer
    ]
    shapes = (InputShape.of(size, stored.fit) for size in sizes)
    usable = (each for each in shapes if min(each.height, each.width) >= SMALLEST_SIDE)
    return sorted(usable, key=lambda each: each.height * each.width)


def _unwanted(each: Checkpoint, config: Config) -> str | None:
    search = config.search
    if not _matched(each, search):
        return "search.models does not match it."
    if any(matches(pattern, each.model) for pattern in search.exclude):
        return "search.exclude matches it."
    if terms := _barred(each, search):
        return (
            f"Its licence, {each.licence}, {terms}. search.non_commercial: true in params.yaml "
            "lets it in."
        )
    return None


def _matched(each: Checkpoint, search: SearchConfig) -> bool:
    return any(matches(pattern, each.model) for pattern in search.models)


def _barred(each: Checkpoint, search: SearchConfig) -> str | None:
    """Name the terms that keep a checkpoint out of a search, if any."""
    if search.schedule != "pretrained" or search.non_commercial:
        return None
    if _NON_COMMERCIAL.search(each.licence):
        return "is non-commercial"
    if binds_derived_models(each.licence) and not _is_named(each, search):
        return "would bind the model that ships"
    return None


def _is_named(each: Checkpoint, search: SearchConfig) -> bool:
    return any(matches(pattern, each.model) for pattern in search.named)


def _published(
    each: Checkpoint, shapes: list[InputShape], config: Config, layout: Layout
) -> SearchEntry:
    named = _is_named(each, config.search)
    name = each.model if config.search.schedule == "pretrained" else each.architecture
    variant = Variant.model_construct(model=name)
    entry = SearchEntry(
        name, variant, each.family, each.counts, shapes, None, None, each.top1, named
    )
    if config.search.schedule != "pretrained":
        return entry
    source = config.weights.get(name) or each.source
    licence = each.licence if source == each.source else licence_of(source)
    return replace(entry, source=source, licence=licence, on_disk=is_on_disk(source, layout))


def _own(config: Config, shapes: list[InputShape], layout: Layout) -> Iterator[SearchEntry]:
    for name in config.search.candidates:
        try:
            yield _own_entry(name, config, shapes, layout)
        except FeatherbenchError as error:
            raise FeatherbenchError(f"params.yaml: search.candidates: {error}") from None


def _own_entry(name: str, config: Config, shapes: list[InputShape], layout: Layout) -> SearchEntry:
    from featherbench.search.counts import count

    variant = config.variants.get(name) or Variant(model=name)
    if variant.image_size:
        shapes = [config.shape_of(name)]
    describe_model(variant.network, shapes[-1], layout)
    counts, source = count(variant.network, shapes[-1]), None
    if config.search.schedule == "pretrained":
        listed = config.weights_of(name)
        source = listed[1] if listed else own_source(variant.network, shapes[-1], layout)
        if source is None:
            raise FeatherbenchError(
                f'"{name}" has no pretrained checkpoint. Name one under `weights:`, or set '
                "search.schedule to scratch."
            )
        if listed and not variant.image_size:
            variant = variant.model_copy(update={"weights": source})
    on_disk = bool(source and is_on_disk(source, layout) and fetch(source, layout))
    licence = source and licence_of(source)
    fixed = bool(variant.image_size)
    return SearchEntry(
        name, variant, name, counts, shapes, source, licence, None, True, on_disk, fixed
    )
