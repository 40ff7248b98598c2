"""What a column's name suggests, for where its values cannot decide."""

import re
from collections.abc import Callable

# Words that leave the meaning of others as it is.
_FILLER = (
    "s ms us ns sec secs seconds min utc sim wall global total id no nr num number count in of is "
    "to go log flag limit cum cumulative discounted episodic episode ep step time"
)
_FUTURE = "next nxt new after future prime tp post"
_BOUNDARIES = "episode_start", "episode_starts", "is_first", "is_last"


def words(name: str) -> list[str]:
    """Its lower-case words, without a category's value or a unit in brackets."""
    name = re.sub(r"=.*|(?<=\w)\s*[(\[][^\d+-]*[)\]]", "", name)
    name = re.sub(r"(?<![a-z])[tk] ?- ?\d", " prev ", name)
    name = re.sub(r"(?<![a-z])[tk] ?\+ ?1|'$", " next ", name)
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _mentions(kind: str) -> Callable[[str], bool]:
    """A test that a name has one of these words."""
    return lambda name: not set(kind.split()).isdisjoint(words(name))


def _only(kind: str) -> Callable[[str], bool]:
    """A test that it says no more, as "return" does and "return_temp" does not."""
    known, has = {*kind.split(), *_FILLER.split()}, _mentions(kind)
    return lambda name: has(name) and all(w in known or w.isdigit() for w in words(name))


is_future = _mentions(_FUTURE)
is_past = _mentions("prev previous last lag lagged past old before delayed hist history tm")
is_command = _mentions("setpoint sp set target ref reference goal desired cmd command demand")
is_episode = _only("episode episodes ep eps run trial traj trajectory rollout session seed env id")
is_score = _only("cost score penalty payoff value values")
_is_time = _only(
    "t time timestamp timestamps ts stamp clock date datetime unix epoch elapsed uptime millis "
    "micros step steps timestep timesteps tick ticks frame iter iteration index idx row sample seq "
    "counter unnamed zeit year month"
)
_is_return = _only("return returns rtg advantage advantages logp logprob prob probs")
_has_reward = _mentions("reward rewards rew rews")
_is_done = _only(
    "done dones terminated truncated terminal terminals termination terminations "
    "truncation truncations timeouts"
)


def is_clock(name: str) -> bool:
    return _is_time(name) and not re.match(r"T(?![A-Za-z])|t_?\d", name)  # temperatures


def is_reward(name: str) -> bool:
    return _is_return(name) or (_has_reward(name) and not is_past(name))


def is_end(name: str) -> bool:
    return _is_done(name) or "_".join(words(name)) in _BOUNDARIES


def is_given(name: str) -> bool:
    """Whether it was known before the action, wherever its column stands."""
    return is_past(name) or is_command(name)


def is_leak(name: str) -> bool:
    return any(says(name) for says in (is_clock, is_episode, is_reward, is_end, is_future))


def stem(name: str) -> tuple[str, ...]:
    """What "next_x" shares with "x"."""
    return (*(word for word in words(name) if word not in _FUTURE.split()), name.partition("=")[2])
