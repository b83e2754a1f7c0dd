"""Random filters, and what docs/filters.md says that each means. It shares nothing with sonde."""

import ctypes
import errno
import operator
import random
from dataclasses import dataclass
from typing import Callable, Optional, Union

Event = dict[str, Union[int, str]]
WORD = 1 << 64

# The fields' bits, and whether each is signed.
TYPES = {"fd": (32, True), "offset": (64, True), "count": (64, False), "whence": (32, False)}
CASTS = {"u8": (8, False), "s8": (8, True), "short": (16, True), "u16": (16, False), "int": (32, True),
         "u32": (32, False), "s64": (64, True), "u64": (64, False)}
NUMBERS = [0, 1, -1, 2, -2, 7, 64, 100, -100, 255, 4096, 2**31 - 1, 2**31, -2**31, 2**32 - 1, 2**32, -2**32,
           2**63 - 1, -2**63, 2**63, 2**64 - 2, 2**64 - 1]
NAMES = ["abc", "a*c", "a[c", "ABC", "123", "a\\c", "!x", "a.c", "x", "abcabc", "fifteen-letters", "1x", "]", "a-c"]
PIECES = ["*", "*", "?", "a", "b", "c", "1", "!", "x", ".", "abc", "\\*", "\\\\", "[ab]", "[!a]", "[^a]", "[a-c]",
          "[[:upper:]]", "[[:digit:]x]", "[]a]", "[a-]", "letters"]
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
fnmatch = ctypes.CDLL(None).fnmatch


def wrapped(value: int, bits: int, is_signed: bool) -> int:
    value %= 1 << bits
    return value - (1 << bits) if is_signed and value >> bits - 1 else value


@dataclass
class Term:
    text: str
    value: Callable[[Event], int]
    is_unsigned: bool = False
    literal: Optional[int] = None
    is_unsigned_int: bool = False


def random_events(rng: random.Random, count: int) -> list[Event]:
    events: list[Event] = []
    for i in range(count):
        event: Event = {name: wrapped(rng.choice(NUMBERS), *shape) for name, shape in TYPES.items()}
        # The calls must fail, and leave the descriptors that are open alone.
        if 0 <= int(event["fd"]) < 64:
            event["fd"] = 100
        events.append({**event, "newcomm": NAMES[i % len(NAMES)]})
    return events


def literal(rng: random.Random) -> Term:
    number = rng.choice(NUMBERS)
    text = hex(number) if rng.random() < 0.3 else str(number)
    if rng.random() < 0.1:
        number, text = rng.choice([(-errno.ENOENT, "-ENOENT"), (errno.EPERM, "EPERM"), (-errno.EAGAIN, "-EWOULDBLOCK")])
    return Term(text, lambda _: number, number >= 2**63, number)


def field(name: str) -> Term:
    return Term(name, lambda event: int(event[name]), TYPES[name] == (64, False), None, TYPES[name] == (32, False))


def arithmetic(a: Term, sign: str, b: Term) -> Term:
    is_unsigned = a.is_unsigned or b.is_unsigned

    def value(event: Event) -> int:
        x, y = (wrapped(term.value(event), 64, not is_unsigned) for term in (a, b))
        quotient = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else 0
        results = {"+": x + y, "-": x - y, "*": x * y, "&": x & y, "|": x | y, "^": x ^ y, "<<": x << y % 64,
                   ">>": a.value(event) >> y % 64, "/": quotient, "%": x - quotient * y if y else 0}
        return wrapped(results[sign], 64, not is_unsigned)
    return Term(f"({a.text} {sign} {b.text})", value, is_unsigned)


def number(rng: random.Random, names: list[str], depth: int) -> Term:
    kind = rng.random()
    if depth == 0 or kind < 0.3:
        return field(rng.choice(names))
    a = number(rng, names, depth - 1)
    if kind < 0.45:
        cast = rng.choice(list(CASTS))
        return Term(f"({cast}){a.text}", lambda event: wrapped(a.value(event), *CASTS[cast]), cast == "u64")
    if kind < 0.55:
        sign, less = rng.choice([("-", 0), ("~", 1)])
        return Term(f"({sign}{a.text})", lambda event: wrapped(-a.value(event) - less, 64, not a.is_unsigned),
                    a.is_unsigned)
    b = literal(rng) if rng.random() < 0.6 else number(rng, names, depth - 1)
    return arithmetic(a, rng.choice("+ - * / % & | ^ << >>".split()), b)


def as_compared(term: Term, other: Term, tests_sign: bool) -> Term:
    if other.literal is None or not (other.literal < 0 or (other.literal == 0 and tests_sign)):
        return term
    return Term(term.text, lambda event: wrapped(term.value(event), 32 if term.is_unsigned_int else 64, True))


def comparison(left: Term, sign: str, right: Term) -> Term:
    a, b = as_compared(left, right, sign in ("<", ">=")), as_compared(right, left, sign in (">", "<="))
    is_signed = not a.is_unsigned and not b.is_unsigned
    return Term(f"{a.text} {sign} {b.text}",
                lambda event: COMPARISONS[sign](*(wrapped(term.value(event), 64, is_signed) for term in (a, b))))


def text_test(rng: random.Random) -> Term:
    sign = rng.choice(["==", "!=", "~", "~", "~", "!~"])
    is_wanted = not sign.startswith("!")
    if "~" not in sign:
        name = rng.choice([*NAMES, "", "fifteen-letters-and-more"])
        return Term(f'newcomm {sign} "{name}"', lambda event: (event["newcomm"] == name) == is_wanted)
    pattern = "".join(rng.choices(PIECES, k=rng.randint(1, 3))) + rng.choice(["", "*"])
    return Term(f'newcomm {sign} "{pattern}"',
                lambda event: bool(fnmatch(pattern.encode(), str(event["newcomm"]).encode(), 0)) != is_wanted)


def random_filter(rng: random.Random, names: list[str], is_plain: bool, depth: int = 2) -> Term:
    """A plain one only compares fields with constants, which the kernel can mostly do itself."""
    kind = rng.random()
    if depth > 0 and kind < 0.35:
        a, b = (random_filter(rng, names, is_plain, depth - 1) for _ in range(2))
        sign, join = rng.choice([("&&", all), ("||", any)])
        return Term(f"({a.text} {sign} {b.text})", lambda event: join([a.value(event), b.value(event)]))
    if depth > 0 and kind < 0.45:
        inner = random_filter(rng, names, is_plain, depth - 1)
        return Term(f"!({inner.text})", lambda event: not inner.value(event))
    numbers = [name for name in names if name in TYPES]
    if rng.choice(names) == "newcomm":
        return text_test(rng)
    subject = number(rng, numbers, 0 if is_plain else 2)
    if rng.random() < 0.15:
        return arithmetic(subject, "&", literal(rng))
    sides = [subject, literal(rng) if is_plain or rng.random() < 0.7 else number(rng, numbers, 1)]
    if rng.random() < 0.2:
        sides.reverse()
    return comparison(sides[0], rng.choice(list(COMPARISONS)), sides[1])
