"""Setting a Gymnasium simulator's state by hand, to see its observation and its picture."""

import atexit
import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from jaxtyping import Float, UInt8

from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.envs.gymnasium_env import GymnasiumEnv, layers_of

# Tasks whose state is these angles and then their last features.
_ANGLES = {"Pendulum": ["theta"], "Acrobot": ["shoulder", "elbow"]}
_SPEED = 10.0


class Control(NamedTuple):
    name: str
    low: float
    high: float
    value: float


class StateSetter:
    """For MuJoCo's tasks, and for those that keep a `state` array, as the classic ones do."""

    def __init__(self, env: Adapter) -> None:
        if not isinstance(env, GymnasiumEnv) or env.mask_apart:
            raise OrcaidError("to set its state, the task must be Gymnasium's, with no mask")
        simulator = next(env.simulators)
        self.env, self.layers, self.core = env, layers_of(simulator), simulator.unwrapped
        first, _ = simulator.reset(seed=0)
        self.mujoco = hasattr(self.core, "set_state") and hasattr(self.core, "data")
        if not self.mujoco and np.ndim(getattr(self.core, "state", 0)) != 1:
            raise OrcaidError(
                "this task's state cannot be set: that needs MuJoCo's qpos and qvel, or a `state` "
                "array; the page works without a server"
            )
        atexit.register(self.core.close)  # while OpenGL is still there
        self.controls = _joints(self.core) if self.mujoco else _states(self.core, env)
        start, first = self.observe([c.value for c in self.controls]), env.flatten(np, first)
        if start.shape != first.shape or not np.allclose(start, first, atol=1e-5):
            raise OrcaidError("this task's observation does not follow from its state alone")

    def observe(self, values: list[float]) -> Float[np.ndarray, "F"]:
        """Set the state."""
        core: Any = self.core
        if self.mujoco:
            core.set_state(*np.split(np.array(values), [core.model.nq]))
        else:
            core.state = np.array(values)
        look = getattr(core, "_get_obs", None) or getattr(core, "_get_ob", None)
        obs = core.state if look is None else look()
        for layer in reversed(self.layers):
            obs = layer.observation(obs) if isinstance(layer, gymnasium.ObservationWrapper) else obs
        return self.env.flatten(np, obs).astype(np.float32)

    def picture(self) -> UInt8[np.ndarray, "height width 3"]:
        mode, self.core.render_mode = self.core.render_mode, "rgb_array"
        try:
            return np.array(self.core.render(), np.uint8)
        except Exception as error:  # OpenGL and pygame fail in any way they like
            advice = "; with no display, set MUJOCO_GL to egl or osmesa" * self.mujoco
            raise OrcaidError(f"the task cannot be drawn ({error}){advice}") from error
        finally:
            self.core.render_mode = mode


def _joints(core: Any) -> list[Control]:
    model, controls = core.model, []
    for kind, starts in ("qpos", model.jnt_qposadr), ("qvel", model.jnt_dofadr):
        for place, value in enumerate(getattr(core.data, kind).tolist()):
            joint = model.joint(np.searchsorted(starts, place, "right") - 1)
            reach = math.pi if kind == "qpos" else _SPEED
            low, high = round(value) - reach, round(value) + reach
            if kind == "qpos" and joint.limited[0] and len(joint.qpos0) == 1:
                low, high = joint.range.tolist()
            controls.append(Control(f"{kind}[{place}] {joint.name}".strip(), low, high, value))
    return controls


def _states(core: Any, env: Adapter) -> list[Control]:
    values, features = np.asarray(core.state, float).tolist(), env.spec.features
    known = [(name, -math.pi, math.pi) for name in _ANGLES.get(env.task or "", [])]
    if env.task:
        known += [(v.name, v.low, v.high) for v in features[len(known) - len(values) :]]
    known = known or [(f"state[{place}]", -math.inf, math.inf) for place in range(len(values))]
    return [
        Control(
            name, max(low, round(value) - 3 * _SPEED), min(high, round(value) + 3 * _SPEED), value
        )
        for (name, low, high), value in zip(known, values, strict=True)
    ]
