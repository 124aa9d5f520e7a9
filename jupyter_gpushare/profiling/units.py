"""Times, rates and slowdowns as a profile shows them."""

TIMES = "\N{MULTIPLICATION SIGN}"
_PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_three_digits(seconds * scale)} {unit}"


def format_rate(rate: float, unit: str) -> str:
    size, prefix = next(((size, prefix) for size, prefix in _PREFIXES if rate >= size), (1, ""))
    number = _three_digits(rate / size)
    return f"{number} {prefix}{unit}/s" if unit.isupper() else f"{number}{prefix} {unit}/s"


def format_slowdown(slowdown: float) -> str:
    return f"{_three_digits(slowdown)}{TIMES}"


def _three_digits(number: float) -> str:
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f}"
