"""Rules as a LaTeX document that needs no package."""

import re
import unicodedata
from typing import SupportsFloat

from orcaid_jax.rules import text
from orcaid_jax.rules.ruleset import RuleSet

_DOCUMENT = r"""\documentclass{article}
\begin{document}
\raggedright

%s

\end{document}
"""
_SYMBOLS = {
    "αβγδεζηθικλμ": r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa "
    r"\lambda \mu",
    "νξοπρςστυφχψω": r"\nu \xi o \pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega",
    "ΑΒΓΔΕΖΗΘΙΚΛΜ": r"A B \Gamma \Delta E Z H \Theta I K \Lambda M",
    "ΝΞΟΠΡΣΤΥΦΧΨΩ": r"N \Xi O \Pi P \Sigma T \Upsilon \Phi X \Psi \Omega",
    "ϑϕϵµ°²³±·": r"\vartheta \phi \epsilon \mu {}^\circ {}^2 {}^3 \pm \cdot",
}
_MATH = dict(zip("".join(_SYMBOLS), " ".join(_SYMBOLS.values()).split(), strict=True))
_TEXT = {" ": "~", "ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}"}
# Those that the default font has, by combining character.
_ACCENTS = {
    **{"\u0300": r"\grave", "\u0301": r"\acute", "\u0302": r"\hat", "\u0303": r"\tilde"},
    **{"\u0304": r"\bar", "\u0307": r"\dot", "\u0308": r"\ddot", "\u030c": r"\check"},
    "\u030a": r"\mathring",
}


def as_latex(rules: RuleSet) -> str:
    notation = text.Notation([*map(_typed, text.plain(rules).names)], _number, r" \cdot ")
    conditions = notation.conditions(rules, r"${} \le {}$")
    parts = [r"\subsection*{Conditions}"] * bool(conditions)
    parts += [rf"\textbf{{{name}:}} {line}" for name, line in conditions.items()]
    for rule, share in enumerate(rules.shares):
        heading = text.title(rule, share).replace("%", r"\%")
        parts += [rf"\subsection*{{{heading}}}", text.sentence(rules, rule, "{}", _typed)]
        for action, row in text.then(rules, rule)[1].items():
            parts.append(rf"\quad ${_typed(action)} = {notation.formula(row)}$")
    parts.append(r"\subsection*{Actions}")
    for note, names in text.notes_of(rules).items():
        parts.append(f"{note} {', '.join(_typed(text.quoted(name)) for name in names)}")
    return _DOCUMENT % "\n\n".join(parts)


def _number(value: SupportsFloat) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text.number(value))


def _typed(name: str) -> str:
    letters = re.findall(".[\u0300-\u036f]*", unicodedata.normalize("NFD", name))
    return rf"\mbox{{\ttfamily {''.join(map(_letter, letters))}}}"


def _letter(letter: str) -> str:
    """All but letters and digits go by their code, so that none has a meaning to TeX."""
    base, accents = letter[0], letter[1:]
    if letter in _TEXT:
        return _TEXT[letter]
    if letter.isascii():
        return letter if letter.isalnum() else rf"\symbol{{{ord(letter)}}}"
    plain = _MATH.get(base) or (rf"\mathtt{{{base}}}" if base.isascii() and base.isalnum() else "")
    if plain and len(accents) <= 1 and (not accents or accents in _ACCENTS):
        return rf"${_ACCENTS.get(accents, '')}{{{plain}}}$"
    return "".join(f"<U+{ord(c):04X}>" for c in unicodedata.normalize("NFC", letter))
