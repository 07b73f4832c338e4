import csv
import re
import shutil
from html.parser import HTMLParser

import pytest
from PIL import Image

import distrl
from distrl.analysis.report import write_report
from distrl.analysis.runs import Run, grouped, read_runs
from distrl.config.loading import load_config
from tests import support
from tests.support import scalars_of, summary_of

FINISHED = {"status": "finished"}


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed((folder / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_the_page_and_its_files(atari_run, lake_run, tmp_path):
    done = support.distrl("report", atari_run, lake_run, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    page = Page(tmp_path)
    assert "Optimality gap" in page.text
    linked = {source for source in page.sources if not source.startswith("data:")}
    assert linked == {path.name for path in tmp_path.iterdir() if path.suffix in (".png", ".pdf")}
    assert "with no human score: FrozenLake-v1" in page.text and "last 20 training" in page.text
    for name in (
        "curves_by_frames",
        "curves_by_time",
        "iqm_by_frames",
        "evaluations_by_frames",
        "values_1",
    ):
        pdf = (tmp_path / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        assert Image.open(tmp_path / f"{name}.png").width > 500
    summary = summary_of(atari_run)
    scores = {row["game"]: float(row["score"]) for row in rows(tmp_path / "scores.csv")}
    assert scores == summary["scores"] | summary_of(lake_run)["scores"]
    curve = [row for row in rows(tmp_path / "curves.csv") if row["game"] == "pong"]
    assert [(int(r["step"]), float(r["score"])) for r in curve] == scalars_of(atari_run)[
        "score/pong"
    ]
    seconds = [float(row["seconds"]) for row in curve]
    # The file rounds to hundredths, so two points may tie and the last may pass the run's end.
    assert seconds == sorted(seconds) and seconds[0] < seconds[-1]
    assert 0.4 * summary["seconds"] < seconds[-1] <= summary["seconds"] + 0.01


def test_names_stay_text_and_evaluations_are_preferred(atari_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1", "<img src=x onerror=alert(1)> $\\frac$"]
    for name in names:
        shutil.copytree(atari_run, name)
    comparison = write_report(names, "out", print)
    assert names[1] in (page := Page(tmp_path / "out")).text and "x" not in page.sources
    assert {row["run"] for row in rows(tmp_path / "out/scores.csv")} == {"'=1+1", names[1]}
    played = summary_of(atari_run)["evaluation"]["scores"]
    assert comparison.finals["=1+1"] == played
    iqm = ((played["pong"] + 20.7) / 35.3 + (played["breakout"] - 1.7) / 28.8) / 2
    assert float(rows(tmp_path / "out/aggregates.csv")[0]["value"]) == pytest.approx(iqm)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (["run.seed=1", "run.seed=2 actors.count=3"], {"None, hl_gauss": 2}),
        (
            ["head.kind=mse", "head.kind=c51", "head.kind=mse env.games=qbert"],
            {"head.kind=mse": 2, "head.kind=c51": 1},
        ),
        (
            ["env.games=qbert,pong", "env.games=pong,alien"],
            {"env.games=pong+qbert": 1, "env.games=alien+pong": 1},
        ),
        (
            ["env.games=pong,qbert", "env.games=pong", "env.games=qbert"],
            {"games_per_run=2": 1, "games_per_run=1": 2},
        ),
        (
            [
                "learner.loss_kwargs.tau=1 learner.loss_kwargs.alpha=2",
                "learner.loss_kwargs.tau=3 learner.loss_kwargs.alpha=2",
            ],
            {"learner.loss_kwargs.tau=1": 1, "learner.loss_kwargs.tau=3": 1},
        ),
        (
            ["run.seed=1", "network.kwargs.sizes=[8,4]"],
            {"network.kwargs.sizes=default": 1, "network.kwargs.sizes=8+4": 1},
        ),
        (["actors.count=1", "actors.count=3"], {"actors.count=1": 1, "actors.count=3": 1}),
    ],
)
def test_runs_group_by_what_differs_and_separate_games_pool(runs, expected):
    groups = grouped([Run("", load_config("pong", each.split()), FINISHED, {}) for each in runs])
    assert {label: len(group) for label, group in groups.items()} == expected


def test_an_unfinished_run_is_not_averaged_with_finished_ones():
    summaries = FINISHED, {"status": "stopped"}, FINISHED
    runs = [Run("", load_config("pong", [f"run.seed={n}"]), s, {}) for n, s in enumerate(summaries)]
    assert {k: len(v) for k, v in grouped(runs).items()} == {
        "finished=True": 2,
        "finished=False": 1,
    }


def test_a_linked_run_is_found_and_counts_once(lake_run, tmp_path):
    (tmp_path / "link").symlink_to(lake_run)
    assert len(read_runs([tmp_path], print)) == len(read_runs([tmp_path, lake_run], print)) == 1


def test_bad_input(lake_run, tmp_path):
    with pytest.raises(distrl.InputError, match="not a run directory"):
        write_report([tmp_path / "nowhere"], tmp_path / "out", print)
    assert not list(tmp_path.iterdir())
    with pytest.raises(distrl.InputError, match="a --step of at most 30,001"):
        write_report([lake_run], tmp_path / "out", print, step=40_000)
    with pytest.raises(distrl.InputError, match="cannot be used with --step"):
        write_report([lake_run], tmp_path / "out", print, episodes=1, step=1)
    (tmp_path / "file").write_text("mine")
    with pytest.raises(distrl.InputError, match=re.escape(f"cannot write {tmp_path}/file")):
        write_report([lake_run], tmp_path / "file", print)
