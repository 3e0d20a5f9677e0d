"""Results as a Markdown table."""

from statistics import median

from .rows import HEADLINES, Row
from .sampling import Result

COLUMNS = ("Row", "Measured", "softverbs", "99%", "Beside", "Its figure", "Floor", "Ratio", "Range", "Target", "Met")
SCALES = {
    "ns": ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")),
    "/s": ((1e6, "M/s"), (1e3, "k/s"), (1, "/s")),
    "GB/s": ((1, "GB/s"), (1e-3, "MB/s")),
    "B": ((2**20, "MiB"), (2**10, "KiB"), (1, "B")),
}


def three_digits(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def quantity(value: float, unit: str) -> str:
    scale, name = next((step for step in SCALES[unit] if value >= step[0]), SCALES[unit][-1])
    return f"{three_digits(value / scale)} {name}"


def line(*cells: str) -> str:
    return "| " + " | ".join(cells + ("",) * (len(COLUMNS) - len(cells))) + " |"


def heading() -> str:
    return line(*COLUMNS) + "\n" + "|---" * len(COLUMNS) + "|"


def target_words(row: Row) -> str:
    if row.target is None:
        return ""
    bound = f"{row.target.bound:.3g}" if row.references else quantity(row.target.bound, row.unit)
    return f"{row.target.words} {bound}"


def result_line(result: Result) -> str:
    row, ratios = result.row, result.ratios
    return line(
        f"`{row.name}`",
        row.subject.label,
        quantity(result.value(row.subject), row.unit),
        quantity(result.p99, "ns") if result.p99 else "",
        ", ".join(figure.label for figure in row.references),
        ", ".join(quantity(result.value(figure), row.unit) for figure in row.references),
        quantity(result.cache_line, "ns") if result.cache_line else "",
        three_digits(median(ratios)) if row.references else "",
        f"{three_digits(ratios[0])}-{three_digits(ratios[-1])}" if row.references and len(ratios) > 1 else "",
        target_words(row),
        "" if row.target is None else "**no**" if result.missed else "yes",
    )


def short_table(results: list[Result]) -> str:
    """Each ratio is turned so that more is better."""
    lines = ["| Measured | softverbs | Beside | Its figure | Relative speed |", "|---" * 5 + "|"]
    for result in results:
        row, ratio = result.row, median(result.ratios)
        ours, theirs = (quantity(result.value(figure), row.unit) for figure in (row.subject, row.references[0]))
        speed = three_digits(1 / ratio if row.less_is_better else ratio)
        lines.append(f"| {row.subject.label} | {ours} | {HEADLINES[row.name]} | {theirs} | {speed} |")
    return "\n".join(lines)


def failure_line(row: Row) -> str:
    return line(f"`{row.name}`", row.subject.label, "**not measured**")
