"""Train the bundled SMAX teachers, and write them in the .npz teacher format.

    python examples/train_smax_teachers.py [MAP ...]

The method is VDN (Sunehag et al.): all units share one feed-forward Q-network, and the team's value
is the sum of the living units' values. It learns from lambda-returns on fresh rollouts, with no
replay buffer, as in PQN (Gallici et al.). The network that wins most validation games is kept.
"""

import functools
import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import orcaid_jax as ox

FOLDER = Path(ox.teachers.__file__).parent / "bundled"
UPDATES = {"3m": 4000, "8m": 4000, "2s_vs_1sc": 1500}
GAMES, STEPS, MINIBATCHES, EPOCHS, HIDDEN = 64, 32, 8, 2, (128, 128)
DISCOUNT, LAMBDA, REWARD_SCALE, LEARNING_RATE = 0.99, 0.7, 5.0, 1e-3
CHECK_EVERY, VALIDATION_GAMES = 100, 512


def take(batch, rows):
    return jax.tree.map(lambda x: x[rows], batch)


def select(condition, if_true, if_false):
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)


def q_values(layers, rows):
    """Minus infinity for illegal actions. A row ends with the flags of the legal ones."""
    x, legal = jnp.split(rows, [len(layers[0][0])], axis=-1)
    for depth, (weights, bias) in enumerate(layers):
        x = (jax.nn.relu(x) if depth else x) @ weights + bias
    return jnp.where(legal > 0, x, -jnp.inf)


def new_layers(key, widths):
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        key, draw = jax.random.split(key)
        scale = 0.01 if len(layers) == len(HIDDEN) else (2 / inputs) ** 0.5
        layers.append((scale * jax.random.normal(draw, (inputs, outputs)), jnp.zeros(outputs)))
    return layers


def play(key, env, layers, games, epsilon):
    """The games afterwards, and (rows, alive, actions, return) for each step."""
    start_key, key = jax.random.split(key)
    starts = jax.vmap(env.reset)(jax.random.split(start_key, 4 * GAMES))

    def step(games, key):
        (state, rows), keys = games, jax.random.split(key, 3)
        q, alive = q_values(layers, rows), jax.vmap(env.alive)(state)
        random = jax.random.categorical(keys[0], jnp.where(q > -jnp.inf, 0.0, q))
        actions = jnp.where(
            jax.random.bernoulli(keys[1], epsilon, alive.shape), random, q.argmax(2)
        )
        *after, reward, done = jax.vmap(env.step)(state, actions)
        fresh = take(starts, jax.random.randint(keys[2], (GAMES,), 0, 4 * GAMES))
        games = jax.vmap(select)(done, fresh, tuple(after))
        return games, (rows, alive, actions, reward, done, jnp.sum(q.max(2) * alive, axis=1))

    games, (*taken, reward, done, value) = jax.lax.scan(step, games, jax.random.split(key, STEPS))
    last = jnp.sum(q_values(layers, games[1]).max(2) * jax.vmap(env.alive)(games[0]), axis=1)

    def back(later, now):
        reward, done, value = now
        target = REWARD_SCALE * reward + DISCOUNT * ~done * later
        return LAMBDA * target + (1 - LAMBDA) * value, target

    return games, (*taken, jax.lax.scan(back, last, (reward, done, value), reverse=True)[1])


def loss(layers, batch):
    rows, alive, actions, target = batch
    q = q_values(layers, rows)
    taken = jnp.where(jax.nn.one_hot(actions, q.shape[-1]) * alive[..., None] > 0, q, 0)
    return optax.huber_loss(taken.sum(axis=(1, 2)), target).mean()


def win_rate(key, env, layers):
    def step(game):
        *after, _, done = env.step(game[0], q_values(layers, game[1]).argmax(1))
        return *after, done

    def won(key):
        return env.won(jax.lax.while_loop(lambda game: ~game[2], step, (*env.reset(key), False))[0])

    return jax.vmap(won)(jax.random.split(key, VALIDATION_GAMES)).mean()


def train_teacher(name, updates):
    env = ox.envs.make(f"smax:{name}")
    actions = len(env.spec.actions)
    width = len(env.spec.features) - actions
    epsilon = optax.linear_schedule(1.0, 0.02, updates // 5)
    rate = optax.linear_schedule(LEARNING_RATE, LEARNING_RATE / 20, updates * EPOCHS * MINIBATCHES)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))
    layer_key, game_key, train_key, check_key = jax.random.split(jax.random.key(1000), 4)

    @jax.jit
    def update(layers, moments, games, number):
        play_key, order_key = jax.random.split(jax.random.fold_in(train_key, number))
        games, steps = play(play_key, env, layers, games, epsilon(number))
        steps = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)

        def learn(carry, rows):
            changes, moments = optimiser.update(
                jax.grad(loss)(carry[0], take(steps, rows)), carry[1]
            )
            return (optax.apply_updates(carry[0], changes), moments), None

        order = jnp.tile(jax.random.permutation(order_key, GAMES * STEPS), EPOCHS)
        batches = order.reshape(EPOCHS * MINIBATCHES, -1)
        return *jax.lax.scan(learn, (layers, moments), batches)[0], games

    layers = new_layers(layer_key, (width, *HIDDEN, actions))
    moments, games = optimiser.init(layers), jax.vmap(env.reset)(jax.random.split(game_key, GAMES))
    validate, best = jax.jit(functools.partial(win_rate, check_key, env)), -1
    for number in range(1, updates + 1):
        layers, moments, games = update(layers, moments, games, number)
        if number % CHECK_EVERY == 0:
            wins = float(validate(layers))
            print(name, number * GAMES * STEPS, f"{wins:.1%}", flush=True)
            if wins >= best:
                best = wins
                save(name, layers)


def save(name, layers):
    width = len(layers[0][0])
    np.savez_compressed(
        FOLDER / f"smax-{name}.npz",
        **{
            f"{part}{i}": x
            for i, both in enumerate(layers)
            for part, x in zip("wb", both, strict=True)
        },
        activation="relu",
        output="argmax_q",
        env_id=f"smax:{name}",
        obs_mean=np.zeros(width, np.float32),
        obs_std=np.ones(width, np.float32),
        obs_clip=np.float32(np.inf),
    )


if __name__ == "__main__":
    for teacher in sys.argv[1:] or UPDATES:
        train_teacher(teacher, UPDATES[teacher])
