"""Names that may be no class: marks for a blank, hedges and second spellings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from mipl_runtime._internal.bags import fold

# What people and programs write for nothing. A leading apostrophe is how a spreadsheet is told to keep text.
_BLANK = re.compile(
    r"'?([-\u2010-\u2015\u2026\u2212?._*/\s'\"]+|\(\s*\)|#n/a( n/a)?|#[a-z/0]+[!?]|\\n|\[(discrepancy|none)\]"
    r"|[\[(<]?(n\s?[./]?\s?a\.?|nan|nat|null|unk|unknown|missing|pending|blank|not[ _-]?(available|applicable"
    r"|reported|evaluated|recorded|provided|assessed|known|given|done|stated|read|graded|scored))[\])>]?)",
    re.IGNORECASE,
)
_MAYBE_BLANK = re.compile(  # of folded names
    r"n[./]?[dker]\.?|xx+|nil|both|either|excluded?|tb[acd]|-9+|9{3,}|unsure|not sure|uncertain|unclear"
    r"|un(specified|defined|determined|labell?ed|assigned|classifiable|gradable|readable)|non-?diagnostic"
    r"|indeterminate|equivocal|inconclusive|no[ _-](data|answer|label|diagnosis|consensus|reading|result)s?"
    r"|see (comment|note|report|above|below)s?"
)
_HEDGE = re.compile(
    r"\?|\b(maybe|perhaps|possibl[ey]|probabl[ey]|likely|favou?r(s|ed|ing)?|cannot|can't|don't know|at least"
    r"|suspicious for|suspected|suggestive of|(consistent|compatible) with|rule out|c/w|r/o|query|ddx|mostly|mainly)\b"
    r"|\b(susp|prob|poss)\.|^\d{4}-\d\d-\d\d$"  # a spreadsheet takes the hedge 1/2 for a date
    r"|^\d\d?(-|\. )[a-z]{3}$|^(jan|feb|mar|apr|may)-\d\d$"
)
_EITHER = re.compile(r"[\s_](?:or|and/or|oder|ou|vs\.?|versus)[\s_]")
_BETWEEN = r"\s*(?:[-\u2013/\\+&:,;>]+|\b(?:and|to)\b)\s*|(?<=\d) (?=\d)"
_JOINS = {r"\s*/\s*": any, _BETWEEN: all, r"[\s_.]": all}  # each with how many of the parts must be classes
_MARKED = re.compile(r"[~(*]*(.+?)(?:[*)]+|\s*\(.*\))?")  # such as ~a, (a), a* and a (80%)
_DEBRIS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f]|</?[a-z]+>|&nbsp;?|[{}\ufffd]|Ã[\x80-\xbf]")
_DEGREE = re.compile(r"\b(mild|moderate|severe|low|high|weak|strong)")
_RESPELLINGS = [
    (re.compile(pattern), usual)
    for pattern, usual in {
        r"[\u0300-\u036f\u00ad\u200b-\u200f\u202a-\u202e'\u2019]": "",  # accents, and what cannot be seen
        r"[\u2010-\u2015]": "-",
        r"[ao]e(?=\w{3})": "e",  # as in oedema and haemangioma
        r"(?<=\D)\.|\.0*$|(?<=\w{3})s$": "",  # full stops and plurals
        r"(?<=\D\D)[\s_-]+(?=\w)|(?<=\w)[\s_-]+(?=\D\D)|\s": "",
        r"(?<=\wi)z": "s",
        r"^grade(?=\d)": "g",
        r"(?<=[bt])re$": "er",  # fibre and centre
        r"^0+(?=\d)|(?<=\d\.\d)0+$": "",
        "^true$": "1",
        "^false$": "0",
    }.items()
]
_NUMERALS = ("i", "ii", "iii", "iv")
_NUMERAL = re.compile(rf"\b({'|'.join(_NUMERALS)})$")
_LONGEST = 200  # letters of a name that are looked at


class Guess(NamedTuple):
    classes: list[str]
    why: str


def looks_blank(cell: str) -> bool:
    return _BLANK.fullmatch(cell) is not None


def find_ambiguous(counts: Mapping[str, float]) -> dict[str, Guess]:
    """Among names with these `counts` of cells: those that only their author can explain, each with our guess."""
    names = {fold(name)[:_LONGEST]: name for name in counts}
    has_degrees = any(map(_DEGREE.search, names))
    is_lettered = sum(len(text) == 1 and text.isalpha() for text in names) > 1
    # Lists such as a/b and b/c show even where no class stands alone: one name ends as another begins.
    lists = [parts for text in names if (parts := re.split(r"\s*/\s*|(?<=\d) (?=\d+\b)", text))[1:]]
    overlap = {parts[0] for parts in lists} & {
        part for parts in lists for part in parts[1:] if part != parts[0]
    }
    with_parts = {part: part for parts in lists for part in parts if overlap} | names
    found = {}
    for text, name in names.items():
        # In lower case "none" is usually a grade. With a capital, it is usually Python's word for nothing.
        is_nothing = (name in ("None", "NONE") and not has_degrees) or (text == "x" and not is_lettered)
        if looks_blank(name) or _MAYBE_BLANK.fullmatch(text) or is_nothing:
            found[name] = Guess([], "may stand for a blank")
        elif _DEBRIS.search(name):
            parts = [part.strip() for part in _DEBRIS.split(name) if part.strip()]
            found[name] = Guess(parts, "holds a line break, markup or garbled letters")
        elif hedged := _hedged(text, with_parts):
            found[name] = Guess(hedged, "may be a hedge")
    clear = {text: counts[name] for text, name in names.items() if name not in found}
    for text, usual in _second_spellings(clear).items():
        found[names[text]] = Guess([names[usual]], f"may be a second spelling of {names[usual]!r}")
    return found


def _hedged(text: str, names: Mapping[str, str]) -> list[str]:
    """The classes between which `text` hedges, if it does."""
    bare = _HEDGE.sub("", text).strip() or text
    if (marked := _MARKED.fullmatch(bare)) and marked[1] in names:
        bare = marked[1]
    parts = _EITHER.split(bare)
    for join, enough in () if parts[1:] else _JOINS.items():
        joined = re.split(join, bare)
        # G1/2 is G1 or G2, and low to high grade is low grade or high grade.
        stem, ending = joined[0].rstrip("0123456789"), "".join(joined[-1].partition(" ")[1:])
        joined = [
            next(filter(names.get, (stem * part.isdecimal() + part, part + ending)), part) for part in joined
        ]
        if len(set(joined)) > 1 and enough(part in names for part in joined):
            parts = joined
    is_plain = parts == [text] and not _HEDGE.search(text)
    return [] if is_plain else [names.get(part, part) for part in parts if part]


def _second_spellings(counts: Mapping[str, float]) -> dict[str, str]:
    """Each with the commoner name that it is one slip away from.

    Short words and last letters tell grades apart, and first letters tell typical from atypical. One letter for
    another, as in osteoblast and osteoclast, is taken for a slip only if it is much the rarer.
    """
    bases: dict[str, str] = {}
    alike: dict[str, list[str]] = defaultdict(list)
    found: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: -counts[name]):
        base = _NUMERAL.sub(
            lambda found: str(_NUMERALS.index(found[0]) + 1), unicodedata.normalize("NFKD", name)
        )
        for pattern, usual in _RESPELLINGS:
            base = pattern.sub(usual, base)
        bases[name] = base
        slips = {base}
        for word in re.finditer(r"[^\W\d_]{5,}", base):
            inner = range(word.start() + 2, word.end() - 1)
            slips |= {
                base[:at] + base[at + 1 :] for at in inner if not re.fullmatch("[ivx]+[a-c]?", base[at:])
            }
        for other in (other for slip in sorted(slips) for other in alike[slip][:1]):
            is_exchange = len(bases[other]) == len(base) and sorted(bases[other]) != sorted(base)
            is_rare = counts[other] >= 10 * counts[name] or counts[name] == 1 < counts[other] - 1
            if is_rare or not is_exchange:
                found.setdefault(name, other)
        for slip in slips:
            alike[slip].append(name)
    return found
