"""What every routine returns: SciPy's result, with the path and the reason for stopping."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from latently._core.arrays import Array

_PATH_CELLS = 2**22  # a path longer than this is thinned

# By reason, the status (0 is success, as in SciPy) and the message.
_REASONS = {
    "gradient": (0, "The gradient is within gtol of zero."),
    "step": (0, "The step is within xtol."),
    "decrease": (0, "What is left to gain is within ftol."),
    "residual": (0, "The equations hold to within ftol."),
    "precision": (0, "Converged as far as rounding allows."),
    "optimal": (0, "The KKT conditions hold to within tol."),
    "plateau": (0, "The loss has stopped improving."),
    "finished": (0, "Took every step asked for. Convergence was not tested."),
    "maxiter": (1, "Reached the limit on iterations before converging."),
    "stalled": (2, "No step improves on x, which is no solution. Are the derivatives right?"),
    "diverged": (3, "The iterates diverged: the step is too long."),
    "not finite": (3, "A derivative is not finite at x."),
    "infeasible": (4, "No point meets the constraints."),
    "unbounded": (5, "The objective falls without bound."),
    "no root": (6, "The residual's norm has a local minimum here, and it is not zero."),
    "not convex": (7, "The problem is not convex: its Hessian has a negative eigenvalue at x."),
    "no minimum": (8, "x is level, but no minimum: a saddle, or badly scaled. Try newton."),
    "callback": (99, "The callback raised StopIteration."),
}


class Trail:
    """Records the iterates, shows them to the callback, and makes the result."""

    def __init__(self, shape: tuple[int, ...], callback: Callable[..., Any] | None = None) -> None:
        self._shape, self._callback = shape, callback
        self._wants_result = _wants_result(callback)
        self._path: list[Array] = []
        self._stride = 1
        self._last = np.empty(shape)
        self.values: list[float] = []
        self.residuals: list[float] = []
        self.is_interrupted = False

    @property
    def n_steps(self) -> int:
        """The iterates after the start."""
        return len(self.values) - 1

    def visit(self, x: Array, value: float, residual: float) -> None:
        """Note an iterate, and how far it is from meeting the conditions for a solution."""
        self._last = x.reshape(self._shape).copy()
        self.values.append(value)
        self.residuals.append(residual)
        if self.n_steps % self._stride == 0:
            self._path.append(self._last)
            if len(self._path) > max(_PATH_CELLS // x.size, 16):
                self._path, self._stride = self._path[::2], 2 * self._stride
        if self._callback is not None and self.n_steps:
            shown = self._last.copy()[()]
            try:
                if self._wants_result:
                    self._callback(intermediate_result=OptimizeResult(x=shown, fun=value))
                else:
                    self._callback(shown)
            except StopIteration:
                self.is_interrupted = True

    def limit(self, maxiter: int) -> str | None:
        """The reason to stop without converging, if there is one."""
        return "callback" if self.is_interrupted else "maxiter" if self.n_steps >= maxiter else None

    def result(self, reason: str, disp: bool = False, **fields: Any) -> OptimizeResult:
        """The result at the last iterate."""
        status, message = _REASONS[reason]
        path, steps = self._path, list(range(0, self.n_steps + 1, self._stride))
        if steps[-1] != self.n_steps:
            path, steps = [*path, self._last], [*steps, self.n_steps]
        result = OptimizeResult(
            x=self._last[()],
            fun=self.values[-1],
            success=status == 0,
            status=status,
            reason=reason,
            message=message,
            nit=self.n_steps,
            path=np.array(path),
            path_steps=np.array(steps),
            fun_path=np.array(self.values),
            residual_path=np.array(self.residuals),
            residual_name="largest gradient",
        )
        result.update(fields)
        if disp:
            print(result.message)
        return result


def largest(values: Array) -> float:
    """The largest magnitude, or zero where there is none."""
    if values.size > 2**14:  # two passes are then quicker than a copy
        return float(np.maximum(values.max(), -values.min()))
    sizes = np.abs(values)
    return float(sizes.item(sizes.argmax())) if sizes.size else 0.0  # `max` costs thrice as much


def _wants_result(callback: Callable[..., Any] | None) -> bool:
    """SciPy's rule: the name of the argument tells a callback's two forms apart."""
    try:
        return callback is not None and [*inspect.signature(callback).parameters] == [
            "intermediate_result"
        ]
    except ValueError:  # a built-in, such as `print`
        return False
