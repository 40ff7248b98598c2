"""ONNX files and brax agents, against NumPy and brax's own inference."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from brax.io import model as brax_model
from brax.training.acme import running_statistics
from brax.training.agents.ppo import checkpoint as ppo_checkpoint
from brax.training.agents.ppo import networks as ppo
from brax.training.agents.sac import checkpoint as sac_checkpoint
from brax.training.agents.sac import networks as sac
from support import act

import orcaid_jax as ox

KEY, PENDULUM = jax.random.key(0), "gymnax:Pendulum-v1"
RNG = np.random.default_rng(0)
OBS, GAINS = np.float32(RNG.normal(size=(20, 3))), np.float32([[1], [-2], [0.5]])


def onnx_file(tmp_path, signature, body="y = MatMul(obs, gains) action = Tanh(y)"):
    header = '<ir_version: 7, opset_import: ["": 13]>'
    model = onnx.parser.parse_model(f"{header} agent {signature} {{ {body} }}")
    gains = GAINS.astype(float) if "double" in signature else GAINS
    model.graph.initializer.append(onnx.numpy_helper.from_array(gains, "gains"))
    onnx.save(model, tmp_path / "agent.onnx")
    return tmp_path / "agent.onnx"


@pytest.mark.parametrize(
    "signature",
    [
        "(float[N, 3] obs) => (float[N, 1] action)",
        "(float[1, 3] obs) => (float[1, 1] action)",
        "(float[8, 3] obs) => (float[8, 1] action)",
        "(float[3] obs) => (float[1] action, float[1] y)",
        "(float[N, F] obs) => (float[N, 1] y, float[N, 1] action)",
        "(double[1, 1, 3] obs) => (double[1, 1, 1] action)",
    ],
)
def test_an_onnx_file_gives_its_actions(signature, tmp_path):
    teacher = ox.teachers.load(onnx_file(tmp_path, signature))
    np.testing.assert_allclose([teacher(row) for row in OBS], np.tanh(OBS @ GAINS), atol=1e-6)


def test_a_lost_rescaling_is_suspected_and_can_be_put_back(tmp_path):
    path = onnx_file(tmp_path, "(float[N, 3] obs) => (float[N, 1] action, float[N, 1] y)")
    with pytest.warns(ox.OrcaidWarning, match="--rescale-actions"):
        ox.evaluate(KEY, PENDULUM, ox.teachers.load(path), episodes=1)
    rescaled = ox.teachers.load(path, rescale=(-2, 2))
    report = ox.evaluate(
        KEY, PENDULUM, lambda x: 2 * jnp.tanh(x @ GAINS), teacher=rescaled, episodes=1
    )
    assert report.error_on_teacher_states < 1e-10
    np.testing.assert_allclose(ox.teachers.load(path, output="y")(OBS), OBS @ GAINS, atol=1e-6)
    with pytest.raises(ox.OrcaidError, match="this teacher's are not"):
        ox.teachers.load("pendulum", rescale=(-2, 2))


@pytest.mark.parametrize(
    ("signature", "body", "cause"),
    [
        ("(float[1, 3] obs, float[1, 3] h) => (float[1, 3] a)", "a = Add(obs, h)", "recurrent"),
        ("(float[1, 3] obs) => (float[1, 3] a)", "a = RandomNormalLike(obs)", "samples"),
        ("(float[1, 3, 8, 8] obs) => (float[1, 3, 8, 8] a)", "a = Relu(obs)", "images"),
        ("(float[1, 4] obs) => (float[1, 4] a)", "a = Relu(obs)", "takes 4 .* has 3.*TimeFeature"),
        ("(float[1, 3] obs) => (int64[1, 1] a)", "a = ArgMax<axis = 1>(obs)", "discrete"),
    ],
)
def test_an_unsuitable_onnx_file_is_refused_by_name(signature, body, cause, tmp_path):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.evaluate(KEY, PENDULUM, ox.teachers.load(onnx_file(tmp_path, signature, body)))


def test_a_truncated_onnx_file_is_refused(tmp_path):
    path = onnx_file(tmp_path, "(float[3] obs) => (float[1] action)")
    path.write_bytes(path.read_bytes()[:70])
    with pytest.raises(ox.OrcaidError, match="not a whole ONNX"):
        ox.teachers.load(path)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("playground-go1.onnx", {}, (12,)),
        ("godot-FlyBy.onnx", {}, (2,)),
        ("sb3-export-marslander.onnx", {}, (6,)),
        ("brax-myosuite.pkl", {"activation": "swish"}, (6,)),
    ],
)
def test_a_public_format_sample_acts(name, options, shape, public_teachers):
    teacher = ox.teachers.load(public_teachers / "originals" / name, **options)
    action = teacher(np.zeros(teacher.width, np.float32))
    assert action.shape == shape
    assert np.isfinite(action).all()


def brax_agent(module, factory, normalise=True, obs=OBS):
    """Its parameters, and the function that makes its inference function."""
    statistics = running_statistics.init_state(jax.tree.map(lambda x: x[0], obs))
    statistics = running_statistics.update(statistics, jax.tree.map(lambda x: 3 * x + 1, obs))
    options = {"preprocess_observations_fn": running_statistics.normalize} if normalise else {}
    networks = factory(jax.tree.map(lambda x: x.shape[1], obs), 1, **options)
    params = statistics, networks.policy_network.init(KEY)
    return params, functools.partial(module.make_inference_fn(networks), params)


@pytest.mark.parametrize(
    ("kind", "options", "normalise"),
    [
        ("ppo", {}, True),
        ("ppo", {"activation": jax.nn.elu, "distribution_type": "normal"}, False),
        (
            "ppo",
            {"distribution_type": "normal", "mean_clip_scale": 2.0, "noise_std_type": "log"},
            True,
        ),
        ("sac", {"hidden_layer_sizes": (8,), "policy_network_layer_norm": True}, True),
    ],
)
def test_a_brax_checkpoint_gives_its_own_actions(kind, options, normalise, tmp_path):
    module, checkpoint = (ppo, ppo_checkpoint) if kind == "ppo" else (sac, sac_checkpoint)
    factory = functools.partial(getattr(module, f"make_{kind}_networks"), **options)
    params, make_policy = brax_agent(module, factory, normalise)
    config = checkpoint.network_config(3, 1, normalise, factory)
    checkpoint.save(tmp_path, 90, jax.tree.map(jnp.zeros_like, params), config)
    checkpoint.save(tmp_path, 100, params, config)
    expected = make_policy(deterministic=True)(OBS, KEY)[0]
    np.testing.assert_allclose(act(ox.teachers.load(tmp_path), OBS), expected, atol=1e-5)

    next(tmp_path.glob("*100/manifest*")).write_bytes(b"")
    with pytest.raises(ox.OrcaidError, match="not a whole PPO or SAC checkpoint"):
        ox.teachers.load(tmp_path)


def from_plain_factory(folder, obs=OBS, **options):
    """Saves a PPO checkpoint that records no option, and gives the agent's actions."""

    def factory(observation_size, action_size, **given):
        return ppo.make_ppo_networks(observation_size, action_size, **given, **options)

    params, make_policy = brax_agent(ppo, factory, obs=obs)
    ppo_checkpoint.save(folder, 1, params, ppo_checkpoint.network_config(3, 1, True, factory))
    return make_policy(deterministic=True)(obs, KEY)[0]


@pytest.mark.parametrize("sizes", [(256, 256), (8,)], ids=["as wide as SAC's", "narrow"])
def test_a_checkpoint_from_a_plain_factory_needs_only_its_activation(sizes, tmp_path):
    expected = from_plain_factory(tmp_path, policy_hidden_layer_sizes=sizes)
    with pytest.raises(ox.OrcaidError, match=r"records no activation.*--activation"):
        ox.teachers.load(tmp_path)
    teacher = ox.teachers.load(tmp_path, activation="swish")
    np.testing.assert_allclose(teacher(OBS), expected, atol=1e-5)


def test_what_a_checkpoint_does_not_record_is_read_from_its_weights_or_named(tmp_path):
    options = {"policy_hidden_layer_sizes": (8,), "policy_obs_key": "own", "value_obs_key": "own"}
    obs = {"own": OBS, "state": OBS[:, :2]}
    expected = from_plain_factory(tmp_path, obs, distribution_type="normal", **options)
    with pytest.warns(ox.OrcaidWarning, match="does not record mean_clip_scale"):
        teacher = ox.teachers.load(tmp_path, activation="swish")
    assert teacher.entries == ("own",)
    np.testing.assert_allclose(teacher(OBS), expected, atol=1e-5)

    from_plain_factory(tmp_path, {"own": OBS, "state": OBS}, **options)
    with pytest.warns(ox.OrcaidWarning, match="does not record policy_obs_key"):
        ox.teachers.load(tmp_path, activation="swish")


@pytest.mark.parametrize("obs", [OBS, {"privileged": OBS[:, :2], "state": OBS}])
def test_a_brax_pickle_needs_its_activation(obs, tmp_path):
    params, make_policy = brax_agent(ppo, ppo.make_ppo_networks, obs=obs)
    brax_model.save_params(tmp_path / "policy", params)
    with pytest.raises(ox.OrcaidError, match="record no activation"):
        ox.teachers.load(tmp_path / "policy")
    teacher = ox.teachers.load(tmp_path / "policy", activation="swish")
    np.testing.assert_allclose(teacher(OBS), make_policy(True)(obs, KEY)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("module", "factory"), [(ppo, ppo.make_ppo_networks), (sac, sac.make_sac_networks)]
)
def test_an_inference_function_is_a_teacher_if_it_is_deterministic(module, factory):
    _, make_policy = brax_agent(module, factory)
    agent = jax.jit(make_policy(deterministic=True))

    @jax.jit
    def compare(key):
        return ox.evaluate(key, PENDULUM, lambda x: agent(x, KEY)[0], teacher=agent, episodes=1)

    assert compare(KEY).error_on_own_states < 1e-12
    with pytest.raises(ox.OrcaidError, match="deterministic=True"):
        ox.distill(KEY, PENDULUM, make_policy())
