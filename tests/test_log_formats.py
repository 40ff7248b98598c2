"""One table gives the same log in every format, and other formats are named."""

import gzip
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import orcaid_jax as ox
from orcaid_jax.logs import formats
from orcaid_jax.logs.log import read_log
from orcaid_jax.logs.words import check_words

TABLE = np.random.default_rng(0).normal(size=(60, 3)).round(4)
FRAME = pd.DataFrame(TABLE, columns=["temp °C", "Höhe", "u"])
CSV = FRAME.to_csv(index=False)
HEAD, BODY = CSV.split("\n", 1)


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["Run 3"]}).to_excel(book, sheet_name="cover")
        FRAME.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)


def text(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


WRITERS = {
    "windows.csv": text(CSV, "cp1252"),
    "unicode.txt": text(CSV.replace(",", "\t"), "utf-16"),
    "unmarked.csv": text(CSV, "utf-16-le"),
    "units.csv": text(f"{HEAD}\n°C,,%\n{BODY}"),
    "comments.csv": text(f'# rig 2, "old" pump, u\n#\n{HEAD}\n# warm, at last\n{BODY}# end\n'),
    "monitor.csv": text(f"#{json.dumps({'t_start': 1.5, 'env_id': 'A-v1', 'u': 2})}\n{CSV}"),
    "json.csv": text(f"{json.dumps({'rig': 'a, b', 'gains': [1, 2]}, indent=1)}\n{CSV}"),
    "suffixes.csv": text(FRAME.astype(str).add([" °C", "%", "m/s"]).to_csv(index=False)),
    "log.csv.gz": FRAME.to_csv,
    "log.csv.xz": FRAME.to_csv,
    "log.xlsx": workbook,
    "log.parquet": FRAME.set_axis(range(5, 125, 2)).to_parquet,
    "log.feather": FRAME.to_feather,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_log(name, tmp_path):
    WRITERS[name](tmp_path / name)
    log = read_log(tmp_path / name, "u")
    assert (log.feature_names, log.ignored) == (["temp °C", "Höhe"], {})
    np.testing.assert_array_equal(np.hstack([log.obs, log.actions]), TABLE)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_lone_accent_far_down_is_decoded(encoding, tmp_path):
    rows = "1.5,on,2\n2.5,on,1\n" * 15_000 + "3.5,arrêt,0\n"
    text("x,mode,u\n" + rows, encoding)(tmp_path / "log.csv")
    assert read_log(tmp_path / "log.csv", "u").feature_names == ["x", "mode=arrêt", "mode=on"]


def test_a_header_may_begin_like_a_parquet_file(tmp_path):
    FRAME.set_axis(["PAR1", "PAR2", "u"], axis=1).to_csv(tmp_path / "log.csv", index=False)
    assert read_log(tmp_path / "log.csv", "u").feature_names == ["PAR1", "PAR2"]


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("log.csv", CSV)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_bytes(pickle.dumps(TABLE)), "a pickle"),
        (lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99)), "HDF5"),
        (lambda path: path.write_bytes(b"\xd0\xcf\x11\xe0" + bytes(99)), r"\.xls workbook"),
        (lambda path: path.write_bytes(gzip.compress(CSV.encode())[:-40]), "cut short"),
        (lambda path: path.write_bytes(FRAME.to_parquet()[:-40]), "not a whole Parquet"),
        (lambda path: path.write_bytes(np.random.default_rng(0).bytes(999)), "not text"),
        (lambda path: FRAME.to_json(path, orient="records", lines=True), "JSON"),
        (zipped, "a ZIP archive"),
        (lambda path: path.mkdir(), "a folder"),
    ],
)
def test_an_unreadable_format_is_named(write, cause, tmp_path):
    write(tmp_path / "log")
    with pytest.raises(ox.OrcaidError, match=cause):
        read_log(tmp_path / "log", "u")


@pytest.mark.parametrize("name", ["log.csv.gz", "log.parquet", "log.xlsx"])
def test_the_size_limit_holds_for_what_a_file_unpacks_to(name, tmp_path, monkeypatch):
    frame, path = pd.DataFrame({"x": ["idle" * 50] * 400, "u": 1.0}), tmp_path / name
    {".gz": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}[path.suffix](path)
    monkeypatch.setattr(formats, "MAX_BYTES", 2 * path.stat().st_size)
    with pytest.raises(ox.OrcaidError, match="more than the limit"):
        read_log(path, "u")


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d.%m.%Y %H:%M", "%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%H:%M:%S", None]
)
def test_a_date_gives_no_feature(form):
    days = pd.Series(pd.date_range("2026-03-01", periods=60, freq="5h"))
    log = read_log(FRAME.assign(c=days.dt.strftime(form) if form else days), "u")
    assert (log.feature_names, log.ignored) == (["temp °C", "Höhe"], {"c": "a date"})


@pytest.mark.parametrize(
    "words", [["1st", "2nd"], ["10-20", "20-30"], ["May", "June"], ["a1", "a2"]]
)
def test_categories_are_not_taken_for_dates_or_units(words):
    log = read_log(FRAME.assign(c=np.random.default_rng(0).choice(words, 60)), "u")
    assert (log.feature_names[2:], log.ignored) == ([f"c={word}" for word in sorted(words)], {})


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["900 ms", "950 ms", "1 s", "2 s", "3 s"] * 12, "row 2 .* '1 s' has an unclear unit"),
        (["1 200", "1 300"] * 30, "row 0 .* no thousands separator"),
        (["2026-03-01"] * 59 + ["Total"], "row 59 .* 'Total' is not a date"),
        (pd.array([1] * 59 + [None], "Int64"), "row 59 .* the value is missing"),
    ],
)
def test_a_doubtful_cell_of_a_frame_is_named(cells, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        read_log(FRAME.assign(c=cells), "u")


@pytest.mark.parametrize(
    "actions", ["u", ["U"], FRAME["u"], FRAME[["u"]], TABLE[:, 2], [*TABLE[:, 2]]]
)
def test_a_frame_takes_its_actions_by_name_or_apart(actions):
    frame = FRAME if len(actions) == 1 or hasattr(actions, "iloc") else FRAME.iloc[:, :2]
    log = read_log(frame, actions)
    assert log.feature_names == ["temp °C", "Höhe"]
    np.testing.assert_array_equal(np.hstack([log.obs, log.actions]), TABLE)


def test_a_column_of_lists_gives_a_feature_for_each_entry(tmp_path):
    pd.DataFrame({"state": [*TABLE[:, :2]], "act": [*TABLE[:, 1:]]}).to_parquet(tmp_path / "log")
    log = read_log(tmp_path / "log", "act")
    assert (log.feature_names, log.action_names) == (["state[0]", "state[1]"], ["act[0]", "act[1]"])
    np.testing.assert_array_equal(log.actions, TABLE[:, 1:])


@pytest.mark.parametrize("name", ["old.npz", "folder", "hub.parquet"])
def test_imitation_rollouts_lose_only_each_last_observation(name, tmp_path):
    starts = [7, 40]
    obs = [np.vstack([part, [[99, 99]]]) for part in np.split(TABLE[:, :2], starts)]
    acts = np.split(TABLE[:, 2:], starts)
    infos = np.array([{}] * 60)
    np.savez(
        tmp_path / "old.npz", obs=np.vstack(obs), acts=TABLE[:, 2:], indices=starts, infos=infos
    )
    episodes = pa.table(
        {
            "obs": [o.tolist() for o in obs],
            "acts": [a.tolist() for a in acts],
            "terminal": [True] * 3,
        }
    )
    pa.parquet.write_table(episodes, tmp_path / "hub.parquet")
    (tmp_path / "folder").mkdir()
    with pa.ipc.new_stream(tmp_path / "folder/data-00000-of-00001.arrow", episodes.schema) as file:
        file.write(episodes)
    log = read_log(tmp_path / name, None)
    np.testing.assert_array_equal(np.hstack([log.obs, log.actions]), TABLE)


@pytest.mark.parametrize(("count", "axes"), [(1, (1, 0, 2)), (3, (1, 0, 2)), (3, (0, 1, 2))])
@pytest.mark.parametrize("unfilled", [0, 9])
def test_a_buffer_is_read_one_environment_after_another(count, axes, unfilled, tmp_path):
    runs = TABLE.reshape(count, -1, 3).cumsum(axis=1) + 20 * np.arange(count)[:, None, None]
    buffer = np.pad(runs, [(0, 0), (0, unfilled), (0, 0)]).transpose(axes)
    np.savez(tmp_path / "log.npz", observations=buffer[..., :2], actions=buffer[..., 2:])
    log = read_log(tmp_path / "log.npz", None)
    np.testing.assert_array_equal(np.hstack([log.obs, log.actions]), runs.reshape(-1, 3))


@pytest.mark.parametrize("slip", ["caost", "cost", "coastt", "coadt", "og", "go.", "`go`"])
def test_a_slip_in_an_action_is_refused_with_its_row(slip, tmp_path):
    words = ["coast", "go"] * 30
    words[7] = slip
    FRAME.assign(u=words).to_csv(tmp_path / "log.csv")
    with pytest.raises(ox.OrcaidError, match=f"row 9: '{slip}' may be a slip"):
        read_log(tmp_path / "log.csv", "u", discrete=True)
    log = read_log(tmp_path / "log.csv", "u", discrete=True, action_names=["go", "coast", slip])
    assert log.actions.ravel().tolist() == words


@pytest.mark.parametrize(
    ("common", "rare", "rows"),
    [
        ("go", "brake", 1),
        ("gear1", "gear2", 1),
        ("pump_a", "pump_b", 2),
        ("go", "no", 1),
        ("lock", "unlock", 1),
        ("left", "lift", 10),
    ],
)
def test_a_rare_action_is_no_slip(common, rare, rows):
    check_words(np.array([common] * 500 + [rare] * rows))
