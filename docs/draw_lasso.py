"""Draw the README's picture of a lasso: python docs/draw_lasso.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import keras_contrast as kc

SIDE, SHOWN = 9, 5

patches = kc.data.extract_patches(kc.data.sample_photographs(), SIDE, 20_000, seed=0)
rows = patches.reshape(len(patches), -1)
rows = rows - rows.mean(1, keepdims=True)
learner = kc.estimators.DictionaryLearning(128, alpha=0.15, max_iter=10, random_state=0).fit(rows)
atoms = learner.components_
codes = kc.solvers.sparse_code(rows, atoms, l1=0.3).codes
chosen = np.argmax(np.linalg.norm(rows, axis=1) * (np.count_nonzero(codes, 1) == SHOWN))
x, z = rows[chosen], codes[chosen]

panels = [("patch", x), ("≈ sum", z @ atoms)]
panels += [(f"{z[i]:+.2f} ×", atoms[i]) for i in np.argsort(-np.abs(z))[:SHOWN]]
figure = Figure(figsize=(1.1 * len(panels), 1.4), layout="constrained")
for ax, (title, values) in zip(figure.subplots(1, len(panels)), panels, strict=True):
    reach = np.abs(values).max()
    ax.imshow(values.reshape(SIDE, SIDE), "gray", clim=(-reach, reach))
    ax.set_title(title)
    ax.set_axis_off()
figure.savefig(Path(__file__).parent / "figures" / "lasso.png", dpi=90)
