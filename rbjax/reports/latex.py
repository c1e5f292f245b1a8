"""Any text as LaTeX that pdflatex compiles with no package.

Libraries for this write commands that need packages, or that none defines. So the tables here hold only LaTeX's own.
"""

import itertools
import string
import unicodedata


def _pairs(text: str) -> dict[str, str]:
    """From words whose first character is the key."""
    return {word[0]: word[1:] for word in text.split()}


# The Latin letters and the signs that LaTeX reads by itself.
_AS_TYPED = string.ascii_letters + string.digits + string.punctuation + " ‐‑‒–—‘’“”†‡•…‰⁄€№™ȘșȚț"
_AS_TYPED += "".join(letter for letter in map(chr, range(0xA1, 0x180)) if letter not in "ĦħĸĿŀŉŦŧſ")
_TEXT_COMMANDS = _pairs(r"\backslash ~asciitilde ^asciicircum <less >greater |bar")
# These are missing from the default font, and are borrowed from another.
_BORROWED = _pairs(
    '"textquotedbl «guillemotleft »guillemotright ‹guilsinglleft ›guilsinglright „quotedblbase ‚quotesinglbase '
    "ÐDH ðdh ÞTH þth ĐDJ đdj ŊNG ŋng"
)
_WITH_OGONEK = _pairs("ĄA ąa ĘE ęe ĮI įi ŲU ųu")
_GREEK_LIKE_LATIN = _pairs("ΑA ΒB ΕE ΖZ ΗH ΙI ΚK ΜM ΝN ΟO ΡP ΤT ΧX οo")
_MATH_COMMANDS = _pairs(
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa λlambda μmu νnu ξxi πpi "
    "ϖvarpi ρrho ϱvarrho σsigma ςvarsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ∆Delta ΘTheta "
    "ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega "
    "≤leq ⩽leq ≥geq ⩾geq ≠neq ≈approx ∼sim ≃simeq ≅cong ≡equiv ∝propto ≪ll ≫gg ≺prec ≻succ ⪯preceq ⪰succeq "
    "∈in ∉notin ∋ni ⊂subset ⊃supset ⊆subseteq ⊇supseteq ∪cup ∩cap ∖setminus ∅emptyset ∧wedge ∨vee ∀forall ∃exists "
    "±pm ∓mp ×times ·cdot ⋅cdot ∗ast ⋆star ★star ∘circ ∙bullet ⊕oplus ⊗otimes √surd ∞infty ∂partial ∇nabla ℓell "
    "∑sum ∏prod ∫int ⊤top ⊥perp ∣mid ∥parallel ‖Vert ⟨langle ⟩rangle ⌊lfloor ⌋rfloor ⌈lceil ⌉rceil ⋯cdots "
    "←leftarrow →rightarrow ↑uparrow ↓downarrow ↔leftrightarrow ⇐Leftarrow ⇒Rightarrow ⇔Leftrightarrow ↦mapsto"
)
_ACCENTS = _pairs(
    "\u0300grave \u0301acute \u0302hat \u0303tilde \u0304bar \u0305bar \u0306breve \u0307dot \u0308ddot \u030ccheck "
    "\u20d7vec"
)
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}

_WRITTEN = {character: character for character in _AS_TYPED} | _GREEK_LIKE_LATIN | {"−": "$-$", "′": "$'$"}
_WRITTEN |= {character: "\\" + character for character in "&%$#_{}"}
_WRITTEN |= {character: f"{{{character}}}" for character in "[]*"}  # Or a \\ before them would take them as its own.
_WRITTEN |= {character: rf"\text{name}{{}}" for character, name in _TEXT_COMMANDS.items()}
_WRITTEN |= {character: rf"\UseTextSymbol{{T1}}{{\{name}}}" for character, name in _BORROWED.items()}
_WRITTEN |= {character: rf"\UseTextAccent{{T1}}{{\k}}{{{letter}}}" for character, letter in _WITH_OGONEK.items()}
_WRITTEN |= {character: rf"$\{name}$" for character, name in _MATH_COMMANDS.items()}


def escaped(line: str) -> str:
    """LaTeX that prints that very text.

    What pdflatex has no letters for, such as Chinese, it prints as code points. XeLaTeX and LuaLaTeX print it as typed.
    """
    runs = itertools.groupby(_signs(line), lambda sign: _written(sign) is None)
    return "".join(_run(list(signs)) for _, signs in runs)


def _run(signs: list[str]) -> str:
    """Signs that pdflatex can all print, or of which it can print none."""
    return "".join(filter(None, map(_written, signs))) or _foreign("".join(signs))


def _signs(line: str) -> list[str]:
    """Each character with the accents that follow it."""
    signs: list[str] = []
    for character in unicodedata.normalize("NFC", line):
        if signs and unicodedata.combining(character):
            signs[-1] += character
        else:
            signs.append(character)
    return signs


def _written(sign: str) -> str | None:
    """None if pdflatex cannot print it."""
    if sign in _WRITTEN:
        return _WRITTEN[sign]
    *letter, accent = list(unicodedata.normalize("NFD", sign))
    if letter and accent in _ACCENTS:
        bare = _written(unicodedata.normalize("NFC", "".join(letter)))
        return bare and rf"$\{_ACCENTS[accent]}{{\mbox{{{bare}}}}}$"
    return _written_plainly(sign)


def _written_plainly(sign: str) -> str | None:
    """A sign that Unicode defines by plainer ones, such as a subscript, a ligature or a letter in another font."""
    if (plain := unicodedata.normalize("NFKC", sign)) == sign:
        return None
    if not all(map(_written, _signs(plain))):
        return None
    script = _SCRIPTS.get(unicodedata.decomposition(sign[0]).partition(" ")[0])
    return f"{script}{{{escaped(plain)}}}" if script else escaped(plain)


def _foreign(text: str) -> str:
    r"""Only the engines that read Unicode define \Umathchar."""
    typed = "".join(_WRITTEN.get(each, each) if each.isascii() else each for each in text if each.isprintable())
    points = " ".join(f"U+{ord(character):04X}" for character in text)
    return rf"{{\ifdefined\Umathchar {typed}\else[{points}]\fi}}"
