"""Reading the solvers' arguments into plain arrays, or saying what is wrong with them."""

from typing import Any

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._batches.values import complete, finite, real
from keras_contrast._types import Array, Shape


def precision(values: Array) -> str:
    return "float64" if values.dtype.kind == "f" and values.itemsize >= 8 else "float32"


def signals(x: Any, mask: Any) -> tuple[Array, Array | None]:
    """`x` in float32 or float64 and zero where it is hidden, and where it is observed."""
    hidden = np.ma.getmaskarray(x) if np.ma.is_masked(x) else None
    x = real("x", x if hidden is None else x.data)
    x = x.astype(precision(x), copy=False)
    if mask is not None:
        mask = complete("mask", mask)
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("`mask` must be boolean. Received: values other than 0 and 1")
        try:
            mask = np.broadcast_to(mask.astype(bool), x.shape)
        except ValueError:
            raise _checks.invalid("mask.shape", mask.shape, f"broadcastable to {x.shape}") from None
    if hidden is not None:
        mask = ~hidden if mask is None else mask & ~hidden
    return finite("x", x if mask is None else np.where(mask, x, 0)), mask


def check_shapes(x: Array, dictionary: Array, padding: str) -> None:
    if x.ndim in (2, 3, 4) and x.ndim == dictionary.ndim and dictionary.size:
        least = dictionary.shape[1:-1] if padding == "valid" else 1
        if x.shape[-1] == dictionary.shape[-1] and np.greater_equal(x.shape[1:-1], least).all():
            return
    raise ValueError(
        "`x` and `dictionary` must be (n, features) and (atoms, features), (n, t, c) and "
        "(atoms, k, c), or (n, h, w, c) and (atoms, kh, kw, c), with atoms no larger than the "
        f"images unless padding='full'. Received: x.shape={x.shape}, "
        f"dictionary.shape={dictionary.shape}"
    )


def penalties(l1: Any, groups: Any, atoms: int) -> tuple[Array, Array | None]:
    """`l1` for each atom, and the groups numbered from zero."""
    if np.isscalar(l1) or l1 is None:
        l1 = _checks.number("l1", l1)
    l1 = complete("l1", l1).astype("float64")
    if l1.shape not in ((), (atoms,)):
        raise _checks.invalid("l1.shape", l1.shape, f"() or ({atoms},), a value for each atom")
    if (l1 < 0).any():
        raise _checks.invalid("min(l1)", float(l1.min()), "at least 0")
    l1 = np.broadcast_to(l1, atoms)
    if groups is None:
        return l1, None
    labels = _batches.to_numpy(groups)
    if labels.shape != (atoms,) or labels.dtype.kind not in "iu":
        raise _checks.invalid("groups", groups, f"{atoms} integers, one for each atom")
    _, first, labels = np.unique(labels, return_index=True, return_inverse=True)
    if (differs := l1 != l1[first][labels]).any():
        raise ValueError(
            "`l1` must be the same for all atoms of a group. Received: different values for "
            f"atoms {first[labels[differs.argmax()]]} and {differs.argmax()}"
        )
    return l1, None if len(first) == atoms else labels


def start(initial_codes: Any, shape: Shape) -> Array | None:
    if initial_codes is None:
        return None
    codes = complete("initial_codes", initial_codes)
    if codes.shape != shape:
        raise _checks.invalid("initial_codes.shape", codes.shape, str(shape))
    return codes
