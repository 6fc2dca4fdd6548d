"""Estimation from data.

An estimator needs its family, so it lives in this layer and becomes the family's ``fit`` through
the ``fits`` decorator. The distributions import nothing from here.
"""

from . import von_mises_fisher as von_mises_fisher
