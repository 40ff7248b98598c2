"""Logs as people save them."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import act

import orcaid_jax as ox
from orcaid_jax.logs.log import read_log

KEY, LINE = jax.random.key(0), ox.ObliqueTree(max_depth=0, refine_steps=0)
TABLE = np.random.default_rng(0).normal(size=(200, 3)).round(4)
HEADER = ["level, m", "Valve", "θ"]


def write(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / "log.csv"


@given(
    delimiter=st.sampled_from([",", ";", "\t", ", "]),
    mark=st.sampled_from(".,"),
    title=st.sampled_from(
        ["", "Valve\n", "Run 3, of 31.12.2026; by the night shift\n\n", "Log{0}{0}\n"]
    ),
    start=st.sampled_from(["", "\ufeff"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "{0}\n", "\n{0}{0}\n"]),
    asked=st.sampled_from(["Valve", "VALVE", " valve"]),
    rows=st.sampled_from([12, 200]),
)
def test_any_dialect_gives_the_same_log(
    tmp_path_factory, delimiter, mark, title, start, end, asked, rows
):
    def line(cells):
        return delimiter.join(f'"{c}"' if delimiter[0] in c else c for c in cells) + end.format(
            delimiter
        )

    body = "".join(line([str(x).replace(".", mark) for x in row]) for row in TABLE[:rows])
    text = start + title.format(delimiter) + line(HEADER) + body
    log = read_log(write(tmp_path_factory.mktemp("log"), text), [asked])
    assert (log.feature_names, log.action_names) == (["level, m", "θ"], ["Valve"])
    np.testing.assert_array_equal(log.obs, TABLE[:rows, [0, 2]])
    np.testing.assert_array_equal(log.actions, TABLE[:rows, [1]])


@pytest.mark.parametrize("delimiter", ", ")
def test_numpys_own_header_is_read(delimiter, tmp_path):
    np.savetxt(tmp_path / "log.txt", TABLE, delimiter=delimiter, header=delimiter.join("xyu"))
    assert read_log(tmp_path / "log.txt", "u").feature_names == ["x", "y"]


def test_no_row_of_numbers_passes_for_a_numbered_header(tmp_path):
    rows = "".join(f"{i},{x},{y},{z}\n" for i, (x, y, z) in enumerate(TABLE))
    log = read_log(write(tmp_path, ",0,1,2\n" + rows), ["2"])
    np.testing.assert_array_equal(np.hstack([log.obs, log.actions]), TABLE)


def test_an_npz_log_loses_no_column_and_ignores_what_it_does_not_need(tmp_path):
    np.savez(tmp_path / "a.npz", states=TABLE[:, 0], speed=TABLE[:, 1], action=TABLE[:, 2])
    assert read_log(tmp_path / "a.npz", ["action"]).feature_names == ["states", "speed"]
    np.savez(tmp_path / "b.npz", obs=TABLE, acts=TABLE, infos=np.array([{}]))
    log = read_log(tmp_path / "b.npz", None, exclude=["a1", "x0"])
    assert (log.feature_names, log.action_names) == (["x1", "x2"], ["a0", "a2"])


def test_text_becomes_categories_and_row_labels_are_no_feature(tmp_path):
    rows = [f"{i},12:00:{i},{['idle', 'run', 'idle ', 'run'][i]},{i > 1},{i}\n" for i in range(4)]
    log = read_log(write(tmp_path, ",Time,mode,on,u\n" + "".join(rows)), ["u"], exclude=["time"])
    assert log.feature_names == ["mode=idle", "mode=run", "on"]
    assert log.obs.tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\nx,u\n1,2\n\n,3\n", "row 6, column 'x': the value is missing"),
        ("x,y,u\n1,2,3\n4,5\n6,7,8\n", "row 3, column 'u': the value is missing"),
        ("x,u\nNaN,2\n1,2\n", "row 2, column 'x': the value is missing"),
        ("x,u\n1,2\n#DIV/0!,2\n", "row 3, column 'x': '#DIV/0!' is not a number"),
        ("x,u\n1,2\n1e39,2\n", "row 3, column 'x': '1e.39' is not a finite"),
        ("x,u\n1,2\n1,5,2\n3,4\n", "row 3 has '2' in column 3"),
        ("x;u\n1.234;2\n1,5;2\n", "has a point, and .* a comma"),
        ('x,u\n"1,234",2\n5,2\n', "'1,234' could be a decimal or thousands"),
        ("t,x,u\n" + "".join(f"9:{i},1,2\n" for i in range(9)), "leave it out with --exclude"),
        ("x y u note\n1 2 3 4\n1  3 4\n", "row 3, .* 3 of 4 cells"),
        ("x,u\nmW,1\nmW,1\nMW,1\n", "'MW' may or may not be the category 'mW'"),
        ("x,x,u\n1,2,3\n", "2 columns are named 'x'"),
        ("x,U ,U\n1,2,3\n", "could be 'U' or 'U'"),
        ("Title\nx,force\n1,2\n", "no column 'u'; the names are 'x', 'force'"),
        ("1,2\n3,4\n", "no header"),
        ("x,u\n", "no rows"),
        ("", "empty"),
        ('x,u\n1,2\n"3,4\n5,6\n', "not valid CSV"),
        (",".join(f"x{i}" for i in range(1100)) + ",u\n", "1 to 1024 features"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_doubtful_log_is_refused_with_its_place(text, cause, tmp_path):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.fit(KEY, write(tmp_path, text), ["u"])


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(5 * 2**30)
    with pytest.raises(ox.OrcaidError, match="limit of 4 GiB"):
        ox.fit(KEY, tmp_path / "log.csv", ["u"])


def test_the_error_is_on_rows_that_the_fit_never_saw(tmp_path):
    obs, held = TABLE[:, :2], np.arange(200) // 4 % 5 == 2
    action = obs @ [2, -1] + 0.5 * held
    np.savez(tmp_path / "log.npz", obs=obs, actions=action, feature_names=["p", "q"])
    tree = ox.fit(KEY, tmp_path / "log.npz", student=LINE)
    terms = np.column_stack([obs, np.ones(200)])
    best = terms @ np.linalg.lstsq(terms, action)[0]  # the returned rules learn from all rows
    np.testing.assert_allclose(act(ox.simplify(tree), obs)[:, 0], best, atol=0.02)
    rows, (error,), (r_squared,) = tree.held_out
    assert (rows, error) == (40, pytest.approx(0.5, abs=1e-3))
    assert r_squared == pytest.approx(1 - 0.25 / action[held].var(), abs=1e-3)


def test_a_saturating_action_is_clipped_where_it_saturates(tmp_path):
    action = np.minimum(TABLE[:, :2] @ [2, -1], 1.5)
    np.savez(tmp_path / "log.npz", p=TABLE[:, 0], q=TABLE[:, 1], u=action, time=np.arange(200))
    rules = ox.simplify(ox.fit(KEY, tmp_path / "log.npz", ["U"], LINE, exclude=["time"]))
    np.testing.assert_allclose(act(rules, [[50, 0], [-50, 0]]), [[1.5], [-100]], atol=0.01)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"obs": TABLE, "actions": TABLE[1:, 0]}, "actions' 199 rows"),
        ({"obs": [[1, 2], [3, np.nan]], "actions": [1, 2]}, r"row 1 \(from 0\), column 'x1'"),
        ({"x": TABLE}, "save 'obs' and 'actions'"),
        ({"obs": np.array([{}]), "actions": [1]}, "obs holds Python objects"),
    ],
)
def test_a_bad_npz_log_is_refused_by_name(arrays, cause, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays)
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.fit(KEY, tmp_path / "log.npz")
