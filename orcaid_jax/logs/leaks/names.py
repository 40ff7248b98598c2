"""What a column's name suggests, for where its values cannot decide."""

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_CLOCK = _set(
    "t time timestamp timestamps ts stamp clock date datetime unix epoch elapsed uptime millis "
    "micros step steps timestep timesteps tick ticks frame iter iteration index idx row sample seq "
    "counter unnamed zeit year month"
)
_EPISODE = _set("episode episodes ep eps run trial traj trajectory rollout session seed env id")
_RETURN = _set("return returns rtg advantage advantages logp logprob prob probs")
_REWARD = _set("reward rewards rew rews")
_SCORE = _set("cost score penalty payoff value values")
_END = _set(
    "done dones terminated truncated terminal terminals termination terminations "
    "truncation truncations timeouts"
)
_BOUNDARY = _set("episode_start episode_starts is_first is_last")
# Words that leave the meaning of those above as it is.
_FILLER = _set(
    "s ms us ns sec secs seconds min utc sim wall global total id no nr num number count in of is "
    "to go log flag limit cum cumulative discounted episodic episode ep step time"
)
_FUTURE = _set("next nxt new after future prime tp post")
_PAST = _set("prev previous last lag lagged past old before delayed hist history tm")
_COMMAND = _set("setpoint sp set target ref reference goal desired cmd command demand")


def words(name: str) -> list[str]:
    """Its lower-case words, without a category's value or a unit in brackets."""
    name = re.sub(r"=.*|(?<=\w)\s*[(\[][^\d+-]*[)\]]", "", name)
    name = re.sub(
        r"(?<![a-z])[tk] ?\+ ?1|'$", " next ", re.sub(r"(?<![a-z])[tk] ?- ?\d", " prev ", name)
    )
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _only(name: str, kind: frozenset[str]) -> bool:
    """Whether it says that and nothing more, as "return" does and "return_temp" does not."""
    said = {word for word in words(name) if not word.isdigit()}
    return bool(said & kind) and said <= kind | _FILLER


def is_clock(name: str) -> bool:
    return _only(name, _CLOCK) and not re.match(r"T(?![A-Za-z])|t_?\d", name)  # temperatures


def is_episode(name: str) -> bool:
    return _only(name, _EPISODE)


def is_reward(name: str) -> bool:
    return _only(name, _RETURN) or (not _REWARD.isdisjoint(words(name)) and not is_past(name))


def is_score(name: str) -> bool:
    return _only(name, _SCORE)


def is_end(name: str) -> bool:
    return _only(name, _END) or "_".join(words(name)) in _BOUNDARY


def is_future(name: str) -> bool:
    return not _FUTURE.isdisjoint(words(name))


def is_past(name: str) -> bool:
    return not _PAST.isdisjoint(words(name))


def is_command(name: str) -> bool:
    return not _COMMAND.isdisjoint(words(name))


def is_given(name: str) -> bool:
    """Whether it was known before the action, wherever its column stands."""
    return is_past(name) or is_command(name)


def is_leak(name: str) -> bool:
    return any(says(name) for says in (is_clock, is_episode, is_reward, is_end, is_future))


def stem(name: str) -> tuple[str, ...]:
    """What "next_x" shares with "x"."""
    return (*(word for word in words(name) if word not in _FUTURE), name.partition("=")[2])
