"""Works out the coefficients of the count sampler, and writes them to rbjax/sampling/coefficients.json.

`rbjax.sampling.series` says what they stand for. A *series* here is an array [powers of ε, powers of z], where
ε = 1/σ and z is the count's distance from its mean in units of σ.
"""

import json
import math
from pathlib import Path

import numpy as np
from numpy.polynomial import Polynomial, polynomial
from scipy import signal, special

TARGET = Path(__file__).parents[1] / "rbjax" / "sampling" / "coefficients.json"
ORDER = 12
SHAPE = (ORDER + 1, ORDER + 3)
NORMAL_DEGREE, NORMAL_REACH = 9, 8.3  # A uniform of 53 bits reaches no further.


def term(value, order, power):
    series = np.zeros(SHAPE)
    series[order : order + 1, power] = value
    return series


def times(first, second):
    return signal.convolve2d(first, second)[: SHAPE[0], : SHAPE[1]]


def slope(series):
    return np.pad(polynomial.polyder(series, axis=1), [(0, 0), (0, 1)])


def log_of_one_plus(small):
    total, power = np.zeros(SHAPE), term(1, 0, 0)
    for count in range(1, ORDER + 1):
        power = times(power, -small)
        total -= power / count
    return total


def composed(outer, inner):
    total = np.zeros(SHAPE)
    for column in outer.T[::-1]:
        total = times(total, inner)
        total[:, 0] += column
    return total


def log_mass(p, r):
    """Up to a constant: −Σ log (m ± z/ε)! over the four cells of the table, by Stirling's series about their means m.

    A share p of the items is good, and a share r is taken. A cell's `weight` is σ²/m.
    """
    bernoulli = special.bernoulli(ORDER + 2) * (-1) ** np.arange(ORDER + 3)
    total = np.zeros(SHAPE)
    for weight, sign in (((1 - p) * (1 - r), 1), (p * (1 - r), -1), ((1 - p) * r, -1), (p * r, 1)):
        for k in range(2, ORDER + 3):
            for power in range(1, k + 1):
                size = math.comb(k, power) * bernoulli[k - power] * sign**power * weight ** (k - 1) / (k * (k - 1))
                total -= term((-1) ** k * size, 2 * k - 2 - power, power)
    return total


def log_density(mass):
    """Of the smooth law whose integral from k − ½ to k + ½ is the `mass` at k. That is Sheppard's correction."""
    bernoulli, relative, correction = special.bernoulli(ORDER), term(1, 0, 0), np.zeros(SHAPE)
    for count in range(1, ORDER + 1):
        # ε to the count, times the mass's derivative of that order, over the mass.
        relative = times(term(1, 1, 0), slope(relative) + times(slope(mass), relative))
        correction += relative * (2 ** (1 - count) - 1) * bernoulli[count] / math.factorial(count)
    return mass + log_of_one_plus(correction)


def quantile(density):
    """z as a series in a standard normal w. Order by order, it solves density(z) + log z′ = −w²/2 + a constant."""
    z = term(1, 0, 1)
    for order in range(1, ORDER + 1):
        excess = (composed(density, z) + log_of_one_plus(slope(z) - term(1, 0, 0)))[order]
        # The new term P adds P′ − w·P.
        for power in reversed(range(order + 2)):
            z[order, power] = excess[power + 1] + (power + 2) * z[order, power + 2 : power + 3].sum()
    return z


def corrections(a, b):
    """The coefficients of `series.deviation`, for the skews a = 1 − 2p and b = 1 − 2r."""
    z = quantile(log_density(log_mass((1 - a) / 2, (1 - b) / 2)))
    return np.concatenate([z[j, 1 - j % 2 : j + 2 : 2] / (a * b) ** (j % 2) for j in range(1, ORDER + 1)])


def correction_table():
    """[monomials, coefficients]: each as a polynomial of degree 2 in a² and in b², through Chebyshev's nodes.

    The first five orders are of no higher degree, so they are exact. The monomials are those of `series.monomials`.
    """
    nodes = np.sin(np.pi / 12 * np.array([1, 3, 5])) ** 2
    values = np.array([[corrections(a, b) for b in np.sqrt(nodes)] for a in np.sqrt(nodes)])
    inverse = np.linalg.inv(polynomial.polyvander(nodes, 2))
    return np.einsum("ia,jb,abc->ijc", inverse, inverse, values)[np.tril_indices(3)]


def normal_ratio():
    """The numerator and denominator of w/x as a function of s = −log(1 − x²), where x = 2Φ(w) − 1.

    Errors are weighted by the density, since that is how they move the law.
    """
    w = NORMAL_REACH * np.sin(np.linspace(0, np.pi / 2, 4001)[1:])
    x, tails = special.erf(w / np.sqrt(2)), special.erfc(w / np.sqrt(2))
    s = np.where(w < 1, -np.log1p(-(np.minimum(x, 0.9) ** 2)), -np.log(tails * (1 + x)))
    powers, below = polynomial.polyvander(s / 8, NORMAL_DEGREE), np.ones_like(s)
    for _ in range(20):
        weight = (np.exp(-(w**2) / 2) + 1e-5) / below
        columns = np.hstack([powers, -(w / x)[:, None] * powers[:, 1:]]) * weight[:, None]
        sizes = np.linalg.norm(columns, axis=0)
        found = np.linalg.lstsq(columns / sizes, w / x * weight, rcond=1e-16)[0] / sizes
        ratio = np.insert(found, NORMAL_DEGREE + 1, 1).reshape(2, -1) / 8.0 ** np.arange(NORMAL_DEGREE + 1)
        below = np.abs(Polynomial(ratio[1])(s))
    return ratio


def coefficients():
    return {"normal": normal_ratio().tolist(), "corrections": correction_table().tolist()}


if __name__ == "__main__":
    TARGET.write_text(json.dumps(coefficients()) + "\n")
