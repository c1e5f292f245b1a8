"""Any label gives LaTeX that pdflatex compiles with no package."""

import re

import pytest

import rbjax
from rbjax.reports.tables import in_latex
from tests.support import NO_LOSS_SEEN, UNSETTLED, tolerating


@pytest.mark.parametrize(
    ("label", "latex"),
    [
        ("Δ→∞, λ≠½", r"$\Delta$$\rightarrow$$\infty$, $\lambda$$\neq$½"),
        ("x₁ 10⁻⁴", r"x\textsubscript{1} 10\textsuperscript{$-$}\textsuperscript{4}"),
        ("θ\u0302 x\u0304", r"$\hat{\mbox{$\theta$}}$ $\bar{\mbox{x}}$"),
        ("Erdős cafe\u0301", "Erdős café"),
        ("Wałęsa þ", r"Wał\UseTextAccent{T1}{\k}{e}sa \UseTextSymbol{T1}{\th}"),
        ("ℝ 𝛼 ﬁt ５％", r"R $\alpha$ fit 5\%"),
        ("[策略] 1", r"{[}{\ifdefined\Umathchar 策略\else[U+7B56 U+7565]\fi}{]} 1"),
        ("%\u0338\x00", r"{\ifdefined\Umathchar \%" + "\u0338" + r"\else[U+0025 U+0338 U+0000]\fi}"),
    ],
)
def test_a_label_is_written_with_latexs_own_commands(label, latex):
    assert in_latex(label) == latex


def test_no_character_is_dropped_or_left_for_pdflatex_to_refuse():
    for code in [*range(0x3400), *range(0xFB00, 0x10000), *range(0x1D400, 0x1D800), *range(0x1F600, 0x1F650)]:
        read = re.sub(r"\\Umathchar .*?\\else", "", in_latex(f"a{chr(code)}b"))
        assert read != "ab"
        assert re.fullmatch("[ -~¡-ž‐-—‘’“”†‡•…‰⁄€№™Ș-ț]+", read), hex(code)


@tolerating(NO_LOSS_SEEN, *UNSETTLED)
def test_a_studys_table_holds_greek_and_signs_as_commands(tmp_path):
    policies = {"ε-greedy β≤0.9": "id"}
    rbjax.study(rbjax.load("three-state"), policies, 20, steps=20, burn_in=5, replications=64, out=tmp_path)
    assert r"$\varepsilon$-greedy $\beta$$\leq$0.9" in (tmp_path / "table.tex").read_text(encoding="ascii")
