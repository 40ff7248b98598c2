"""What the adapters share: names for well-known tasks, and checks on a task."""

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.naming import renamed

MAX_HORIZON = 100_000
DEFAULT_HORIZON = 1000  # as in brax.envs.create
_BINARY = ("left_leg_contact", "right_leg_contact")
_LANDER = f"x y vx vy angle angvel {' '.join(_BINARY)}"
_DOUBLE_PENDULUM = (
    "cart_x sin_pole1 sin_pole2 cos_pole1 cos_pole2 cart_vx pole1_angvel pole2_angvel"
)
_REACHER = "cos_shoulder cos_elbow sin_shoulder sin_elbow target_x target_y {} tip_dx tip_dy"
_CHEETAH_JOINTS = "back_thigh back_shin back_foot front_thigh front_shin front_foot"


def _each(parts: str, quantity: str) -> str:
    return " ".join(f"{part}_{quantity}" for part in parts.split())


def _runner(joints: str) -> tuple[str, list[str]]:
    parts = f"torso {joints}"
    return _each(joints, "torque"), [
        f"height {_each(parts, 'angle')} vx vz {_each(parts, 'angvel')}"
    ]


# Each task has its actions, and its features in each version. Versions differ in width.
_NAMES = {
    "MountainCarContinuous": ("force", ["position velocity"]),
    "Pendulum": ("torque", ["cos_theta sin_theta theta_dot"]),
    "LunarLanderContinuous": ("main_engine side_engine", [_LANDER]),
    "InvertedPendulum": ("force", ["cart_x pole_angle cart_vx pole_angvel"]),
    "InvertedDoublePendulum": (
        "force",
        [
            _DOUBLE_PENDULUM,
            f"{_DOUBLE_PENDULUM} cart_constraint",
            f"{_DOUBLE_PENDULUM} {_each('cart pole1 pole2', 'constraint')}",
        ],
    ),
    "Reacher": (
        "shoulder_torque elbow_torque",
        [_REACHER.format("shoulder_angvel elbow_angvel") + last for last in ("", " tip_dz")],
    ),
    "Swimmer": (
        "joint1_torque joint2_torque",
        [f"{_each('head joint1 joint2', 'angle')} vx vy {_each('head joint1 joint2', 'angvel')}"],
    ),
    "Hopper": _runner("thigh leg foot"),
    "HalfCheetah": _runner(_CHEETAH_JOINTS),
    "CartPole": ("push_left push_right", ["cart_x cart_vx pole_angle pole_angvel"]),
    "MountainCar": ("push_left coast push_right", ["position velocity"]),
    "Acrobot": (
        "torque_back no_torque torque_forward",
        ["cos_shoulder sin_shoulder cos_elbow sin_elbow shoulder_angvel elbow_angvel"],
    ),
    "LunarLander": ("no_engine left_engine main_engine right_engine", [_LANDER]),
}
BRAX_REACHER = _REACHER.format("tip_vx tip_vy") + " tip_dz"


def known_task(name: str) -> str | None:
    """Our name for a simulator's task, if its features have names here."""
    return next((task for task in _NAMES if task.lower() == name.lower()), None)


def named(spec: Spec, task: str | None, layout: str | None = None) -> Spec:
    """With real names, where the task and its widths are known."""
    actions, layouts = _NAMES[task] if task else ("", [])
    features = _of_width(len(spec.features), [layout] if layout else layouts)
    binary = [name for name in features or () if name in _BINARY]
    return renamed(spec, features, _of_width(len(spec.actions), [actions]), binary)


def within_limit(horizon: int | None, *limits: int) -> int:
    """The horizon of an environment that ends its episodes itself, at the first of any limits."""
    if limits and horizon is not None and horizon > min(limits):
        raise OrcaidError(
            f"horizon={horizon} is beyond this environment's own limit of {min(limits)} steps; "
            "make it by name, or with a longer limit"
        )
    return horizon or min(limits, default=DEFAULT_HORIZON)


def _of_width(width: int, layouts: list[str]) -> list[str] | None:
    return next((names for names in map(str.split, layouts) if len(names) == width), None)
