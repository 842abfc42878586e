"""What holds for every command."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main
from sojourn.cli.messages import as_flag
from sojourn.cli.options import flags_of
from sojourn.notes import Note, in_python, option
from sojourn.summary import Summary

ROOT = click.Context(main)
COMMANDS = {name: main.get_command(ROOT, name) for name in main.list_commands(ROOT)}
EXAMPLES = [
    shlex.split(line)[1:]
    for command in COMMANDS.values()
    for line in re.findall(r"^ +(sojourn .*)", command.help.replace("\\\n", ""), re.MULTILINE)
]
PROCESS = [sys.executable, "-m", "sojourn"]
LUNG = """transitions = "well->ill"
[hidden]
outcomes.well = { family = "normal" }
outcomes.ill = { family = "normal" }
"""


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def simulated_files():
    rng, n = np.random.default_rng(0), 120
    people = pd.DataFrame({"id": range(n), "age": rng.integers(50, 70, n)})
    people = people.assign(sex=rng.choice(["F", "M"], n), treated=rng.integers(2, size=n))
    people = people.assign(arm=np.where(people["treated"], "new", "usual"))
    people = people.assign(hospital=people["id"] % 8)

    def panel(matrix, labels, first):
        codes = [first]
        for _ in range(5):
            codes.append((rng.random((n, 1)) > np.cumsum(matrix, axis=1)[codes[-1]]).sum(axis=1))
        frame = pd.DataFrame({"id": np.repeat(range(n), 6), "time": np.tile(range(6), n)})
        return frame.assign(state=np.array(labels)[np.ravel(codes, "F")]).merge(people)

    lives = [[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0, 0, 1]]
    visits = panel(lives, ["well", "ill", "dead"], np.zeros(n, int))
    visits = visits[~(visits.duplicated(["id", "state"]) & (visits["state"] == "dead"))]
    visits = visits.eval("age = age + time")
    stages = panel([[0.7, 0.25, 0.05], [0, 0.7, 0.3], [0, 0, 1]], [1, 2, 3], np.zeros(n, int))
    waves = panel([[0.7, 0.3], [0.4, 0.6]], [0, 1], rng.integers(2, size=n))
    stuck = waves.groupby("id")["state"].transform("first").where(waves["id"] % 3 == 0)
    cycle = [[0.6, 0.4, 0], [0, 0.5, 0.5], [0.3, 0, 0.7]]
    gaps = rng.exponential(rng.choice([1, 30, 900], 240))
    bouts = pd.DataFrame({"id": np.repeat(range(12), 20), "state": ["rest", "walk"] * 120})
    bouts = bouts.assign(stop=rng.exponential(size=(12, 20)).cumsum(axis=1).ravel())
    bouts = bouts.assign(start=bouts.groupby("id")["stop"].shift(fill_value=0)).merge(people)
    bouts = bouts.assign(treatment=bouts["id"] % 2, weight=bouts["age"] / 2)
    ends = np.cumsum(gaps + 1)
    moves = rng.negative_binomial(1.2, 0.4, n)
    study = pd.DataFrame({"age": np.repeat([40, 50, 60], 2), "smoker": [0, 1] * 3, "n": 80})
    names = {"id": "animal", "state": "act", "start": "from", "stop": "to"}
    onset, days = rng.exponential(400, n).round() + 1, rng.uniform(100, 2500, n).round() + 0.5
    died = rng.integers(2, size=n)
    events = {"onset": np.minimum(onset, days), "was_ill": 1 * (onset < days), "days": days}
    patients = people.assign(**events, died=died, status=died * rng.integers(1, 3, n))
    levels = [[0.6, 0.25, 0.1, 0.05], [0.3, 0.45, 0.15, 0.1], [0.1, 0.3, 0.4, 0.2], [0, 0, 0, 1]]
    daily = panel(levels, ["home", "ward", "ventilator", "dead"], rng.integers(1, 3, n))
    mood = np.repeat(rng.integers(2, size=(n, 2)), 3, axis=1).ravel()
    items = {name: mood ^ (rng.random(6 * n) < 0.15) for name in ("health", "pain")}
    return {
        "trial.csv": patients,
        "intervals.csv": people.assign(
            start=0, stop=days, event=np.where(died, "dead", "censored")
        ),
        "daily.csv": daily,
        "answers.csv": waves.assign(**items),
        "careers.csv": waves.assign(state=stuck.fillna(waves["state"])),
        "visits.csv": visits.assign(patient=visits["id"], stage=visits["state"]).assign(
            date=np.datetime64("2020-01-01") + visits["time"].to_numpy() * 200
        ),
        "lung.csv": stages.assign(fev=rng.normal(np.where(stages["state"] > 1, 60, 100), 10)),
        "stages.csv": stages,
        "people.csv": people.assign(moves=moves, years=2),
        "waves.csv": waves,
        "infections.csv": panel(cycle, ["S", "I", "R"], rng.integers(3, size=n)),
        "jobs.csv": waves.assign(year=waves["time"], union=stuck.fillna(waves["state"])),
        "survey.csv": waves.pivot(index=["id", "sex"], columns="time", values="state")
        .add_prefix("y")
        .reset_index(),
        "table.csv": pd.DataFrame({"from": ["a", "b"], "a": [30, 8], "b": [10, 40]}),
        "counts.csv": pd.Series(moves, name="moves").value_counts().reset_index(name="people"),
        "census.csv": pd.DataFrame({"from": ["a", "b"], "a": [0.8, 0.1], "b": [0.2, 0.9]}),
        "moves.csv": pd.DataFrame({"from": ["a", "b"], "a": [0.3, 0.6], "b": [0.7, 0.4]}),
        "study.csv": study.assign(cases=[5, 9, 8, 17, 14, 25]),
        "bouts.csv": bouts,
        "sleep.csv": bouts,
        "records.csv": bouts.assign(**{new: bouts[old] for old, new in names.items()}),
        "gaps.csv": pd.DataFrame({"gap": gaps}),
        "feeding.csv": pd.DataFrame({"id": 1, "state": "feed", "start": ends - 1, "stop": ends}),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, files = tmp_path_factory.mktemp("examples"), simulated_files()
    for name, frame in files.items():
        frame.to_csv(path / name, index=False)
    files["survey.csv"].to_excel(path / "survey.xlsx", index=False)
    (path / "lung.toml").write_text(LUNG)
    moves = ["--transitions", "well<->ill,well->dead,ill->dead", "--exact-entry", "dead"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path)
        run("fit", "visits.csv", *moves, "--formula", "~ age + treated", "--save", "fit.json")
        run("fit", "visits.csv", *moves, "--save", "simpler.json")
        run("fit", "lung.csv", "--state", "fev", "--model", "lung.toml", "--save", "lung.json")
        counts = ["--count", "moves", "--family", "negative_binomial", "--save", "counts.json"]
        run("move-counts", "people.csv", *counts)
        for family in ("weibull", "exponential"):
            run("semi-markov", "bouts.csv", "--family", family, "--save", f"{family}.json")
        risks = ["--formula", "cases ~ smoker + age", "--trials", "n", "--save", "logistic.json"]
        run("logistic", "study.csv", *risks)
    return path


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def texts_in(node, key=""):
    if isinstance(node, dict):
        return [pair for key, item in node.items() for pair in texts_in(item, key)]
    if isinstance(node, list):
        return [pair for item in node for pair in texts_in(item, key)]
    return [(key, node)] * isinstance(node, str)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda words: " ".join(words)[:50])
def test_each_example_runs_and_prints_json(example, monkeypatch):
    # The same paths, with fewer simulations. Other tests draw whole reports.
    example = [{"1000": "3"}.get(word, word) for word in example]
    if example[0] in ("report", "demo"):
        page = sj.Report("", "", {})
        monkeypatch.setattr(sj, "build_report", lambda *given, **named: page)
    result = run(*example, *["--replicates", 3] * (example[0] == "check"), "--json")
    assert result.exit_code == 0, result.stderr
    record = json.loads(result.stdout, parse_constant=pytest.fail)
    assert record
    for key, text in texts_in(record):
        assert not re.fullmatch(r"-?[\d,]+\.\d+|<0.0001|nan|None|<NA>", text), key
        assert not re.search(r"dtype|rows x|object at|array\(|\w\(\w+=.*\n", text), key


@pytest.mark.parametrize("name", COMMANDS)
def test_help(name):
    command = COMMANDS[name]
    assert len(command.help.splitlines()[0]) <= 58
    assert any(example[0] == name for example in EXAMPLES)
    assert "--json" in run(name, "-h").stdout
    assert all(p.help for p in command.params if isinstance(p, click.Option))
    assert run(name, "--no-such-flag").exit_code == 2


def test_a_flag_is_of_one_kind_everywhere():
    kinds = defaultdict(set)
    for command in COMMANDS.values():
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                kinds[parameter.opts[-1]].add((parameter.is_flag, *parameter.opts))
    assert [flag for flag, own in kinds.items() if len(own) > 1] == []


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"demo"}))
def test_a_bad_file_is_a_message_on_stderr(name, tmp_path):
    (tmp_path / "bad.csv").write_text("p,q\n1,2\n1,2,3\n1,2\n")
    example = next(words for words in EXAMPLES if words[0] == name)
    result = run(*(tmp_path / "bad.csv" if word.endswith(".csv") else word for word in example))
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: Cannot read")


OUTPUTS = [
    (name, option.opts[-1])
    for name, command in COMMANDS.items()
    for option in command.params
    if isinstance(option.type, click.Path) and not (option.type.exists or option.type.dir_okay)
]


@pytest.mark.parametrize(("name", "flag"), [*OUTPUTS, ("report", "--save")])
def test_outputs_are_checked_before_the_work(name, flag, tmp_path, monkeypatch):
    data = tmp_path / "data.png"
    data.write_text("kept")
    start = [name, *(data for p in COMMANDS[name].params if isinstance(p, click.Argument))]
    start += [data] * (name == "report")
    if name != "demo":
        assert "is an input" in run(*start, flag, tmp_path / "." / "data.png").stderr
    assert "no folder" in run(*start, flag, tmp_path / "absent" / "a.png").stderr
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)  # binds root too
    assert "read-only" in run(*start, flag, tmp_path / "a.png").stderr
    assert data.read_text() == "kept"


def test_nothing_given_is_overridden():
    twice = run("fit", "visits.csv", "--transitions", "well->ill", "--transitions=ill->dead")
    assert (twice.exit_code, "--transitions only once" in twice.stderr) == (2, True)
    assert "two outputs" in run("report", "visits.csv", "-o", "a.html", "--save", "a.html").stderr


def test_limits(tmp_path):
    wide = pd.DataFrame({"id": np.arange(3000) // 3, "time": range(3000), "x": range(3000)})
    wide.assign(state=["a", "b", "a"] * 1000).to_csv(tmp_path / "a.csv", index=False)
    for name in ("fit", "describe", "chain", "transition-logit", "marginal", "mover-stayer"):
        assert "limit on states" in run(name, tmp_path / "a.csv", "--state", "x").stderr
    assert "1,000" in run("fit", tmp_path / "a.csv", "--formula", "~ factor(x)").stderr


@pytest.mark.parametrize(
    ("given", "python", "command"),
    [
        (option("equal"), "equal=", "--equal"),
        (option("time_unit", "hours"), "time_unit='hours'", "--time-unit hours"),
        (option("firth", True), "firth=True", "--firth"),
        (option("cluster", False), "cluster=False", "--cluster none"),
        (option("advancing", ["my age"]), "advancing=['my age']", "--advancing 'my age'"),
        (option("advancing", {"age": 0.5}), "advancing={'age': 0.5}", "--advancing age=0.5"),
        (option("frequency", "n", "sj.Frequency('n')"), "sj.Frequency('n')", "--frequency n"),
        (option("diagnose"), "diagnose=", "diagnose= (in Python)"),
        (in_python("sj.kaplan_meier"), "sj.kaplan_meier", "sj.kaplan_meier (in Python)"),
    ],
)
def test_remedies_are_in_flags(given, python, command):
    flags = {k: v for own in COMMANDS.values() for k, v in flags_of(click.Context(own)).items()}
    assert (f"{given}", as_flag(flags, given)) == (python, command)


def test_a_flag_of_another_command_is_named_with_it():
    assert as_flag({}, option("ageing", False)) == "`sojourn predict --ageing none`"


def test_a_remedy_is_given_once():
    summary = Summary(
        "Fit",
        problems=[
            Note("A fails.", remedy=("Drop it.",)),
            "Other.",
            Note("B fails.", remedy=("Drop it.",)),
        ],
    )
    assert summary.endswith(
        "A fails.\n  - B fails.\n  - For each of the 2 above: Drop it.\n  - Other."
    )
    assert len(summary.problems) == 3


@pytest.fixture
def separated(tmp_path):
    rows = [
        f"{i},{t},{'病' if t and i % 4 == 0 else 'well'},{i % 2}" for i in range(40) for t in (0, 1)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["id,time,state,x", *rows]), encoding="utf-8")
    return [str(tmp_path / "a.csv"), "--formula", "~ x"]


def test_problems_name_flags_wherever_they_are_shown(separated, tmp_path):
    text, record = run("fit", *separated), run("fit", *separated, "--json")
    run("report", *separated, "--no-checks", "-o", tmp_path / "a.html")
    for shown in text.stdout, text.stderr, record.stdout, (tmp_path / "a.html").read_text("utf-8"):
        assert "--equal" in shown
        assert "equal=" not in shown


def process(*arguments, env=(), **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen([*PROCESS, *arguments], env=os.environ | dict(env), **streams)


def test_a_western_terminal_shows_each_problem_once(separated):
    fit = process("fit", *separated, env={"PYTHONIOENCODING": "cp1252"}, stderr=subprocess.STDOUT)
    shown = fit.communicate()[0].decode("cp1252")
    assert (fit.returncode, shown.count("On the boundary"), "\\u75c5" in shown) == (0, 1, True)
    assert shown.strip().endswith("see above.")


def test_json_in_the_c_locale(separated):
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    record = json.loads(process("describe", separated[0], "--json", env=plain).communicate()[0])
    assert "病" in record["tables"]["Consecutive states"][0]


def test_a_closed_pipe():
    with process("describe", "visits.csv") as describe:
        describe.stdout.close()
        assert describe.stderr.read() == b""


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_in_a_bootstrap(tmp_path):
    # The row with no time draws a warning, which shows that the fit is under way.
    data = tmp_path / "a.csv"
    rows = Path("visits.csv").read_text()
    data.write_text(rows + "1,,well" + "," * (rows.splitlines()[0].count(",") - 2) + "\n")
    asked = ["simpler.json", "--start", "well", "--times", "1", "--data", str(data)]
    asked += ["--bootstrap", "100000", "-o", str(tmp_path / "out.csv")]
    with process("predict", *asked, env={"SOJOURN_THREADS": "2"}) as predict:
        try:
            assert b"Left out" in predict.stderr.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                predict.wait(0.5)
            predict.send_signal(signal.SIGINT)
            assert predict.communicate(timeout=60)[1].endswith(b"Interrupted.\n")
        finally:
            predict.kill()
    assert (predict.returncode, list(tmp_path.iterdir())) == (130, [data])


def test_help_loads_no_heavy_library():
    script = f"""import sys
from sojourn.cli import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    main([*words, "--help"], standalone_mode=False)
sys.exit(", ".join({{"pandas", "numba", "numpy"}} & set(sys.modules)) or None)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""
