"""Any text as LaTeX that prints it, with any engine and no package."""

import re
import unicodedata
from string import ascii_letters

from analysis.report.style import one_line

_SYMBOLS = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"{\ttfamily\char34}",
    "`": r"\textasciigrave{}",
    # After a row's end, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "\N{MINUS SIGN}": "$-$",
    # As mathematics, because a small installation has only bitmaps of their text forms.
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "§": r"$\mathsection$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "±": r"$\pm$",
    "\N{INFINITY}": r"$\infty$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
}
# What LaTeX reads by itself even in its default font encoding.
_NATIVE = set("ßæÆœŒøØłŁ°µ…→←“”\u0131\u2013\u2014\u2018\u2019")
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc", strict=True)
)  # fmt: skip
_GREEK_CAPITALS = set("ΓΔΘΛΞΠΣΦΨΩ")


def latex_text(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", one_line(text))))
    # Doubled, these would join into a dash or a quotation mark.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def _character(char: str) -> str:
    if char in _SYMBOLS:
        return _SYMBOLS[char]
    if char.isascii() or char in _NATIVE:
        return char
    parts = unicodedata.normalize("NFD", char)
    if parts[0] in ascii_letters and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    greek = re.fullmatch(r"GREEK (?:SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(char, ""))
    if greek and greek[1] != "OMICRON" and ("\u03b1" <= char <= "ω" or char in _GREEK_CAPITALS):
        name = greek[1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if char.islower() else name.title()}$"
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop at it, so there it is spelt out.
    return rf"\ifdefined\Umathcode{{{char}}}\else{{[U+{ord(char):04X}]}}\fi{{}}"
