"""What a reader of a profile must be told beside its numbers."""

from featherbench.profiling.records import Measurement, Profile


def caveats(profile: Profile) -> list[str]:
    """One line for each reason that a cost is missing, and one for each noisy timing."""
    missing: dict[str | None, dict[str, None]] = {}
    for row in profile.measurements:
        if row.value is None:
            missing.setdefault(row.reason, {})[row.resource] = None
    lines = [f"not measured: {', '.join(columns)}: {why}." for why, columns in missing.items()]
    return lines + [_noise(row) for row in profile.measurements if row.noisy]


def uncounted_operators(profile: Profile) -> list[str]:
    """One line for each model whose GMACs leave operators out."""
    return [
        f"{row.model}: there is no count for "
        + ", ".join(f"{name} ({calls})" for name, calls in row.uncounted.items())
        + ", so gmacs leaves them out."
        for row in profile.measurements
        if row.uncounted
    ]


def _noise(row: Measurement) -> str:
    rounds = ", ".join(f"{median:.3g}" for median in row.rounds)
    return (
        f"noisy: {row.resource} of {row.model}: round medians {rounds} ms, p95 {row.p95:.3g} ms. "
        "Measure again on an idle machine."
    )
