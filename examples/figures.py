"""Draw the figures of the README and the manual, from data that scikit-learn ships."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_iris

import latently as lt

IMAGES = Path(__file__).parents[1] / "docs" / "images"

flowers = load_iris(as_frame=True).data  # Anderson's irises
petals = flowers.iloc[:, 2:]
ax = pyplot.figure(figsize=(10, 6), layout="constrained").add_subplot()
lt.plot(lt.GaussianMixture(3, random_state=0).fit(petals), petals, ax=ax, kind="steps")
pyplot.savefig(IMAGES / "em-steps.png", dpi=80)

flowers.iloc[::7, 3] = np.nan
lt.plot(lt.Mixture(3, random_state=0).fit(flowers), flowers, columns=list(petals))
pyplot.savefig(IMAGES / "clusters.png", dpi=80)
