"""After a folder, the summary names the files that look like results but were not loaded."""

from helpers import HEADER, cli, row, write

from trajstore.ingest.summary import Notice, grouped


def test_each_is_named_with_its_cure_and_only_a_damaged_one_fails_strict():
    write("r/trajectory.csv", HEADER + row(1))
    for number in range(10):
        write(f"r/table{number}.csv", "lr,acc\n0.1,0.9\n")
    write("r/evaluations.npz", "PK")
    for name, text in {"config.json": '{"lr": 1}', "a.log": "step 1", "words.csv": "a,b\nc,d\n", "e.csv": ""}.items():
        write(f"r/{name}", text)
    done = cli("ingest", "r", "--strict")
    assert "11 files not loaded" in done.stdout
    binary, tables = (line for line in done.stderr.splitlines() if "not loaded" in line)
    assert "evaluations.npz: of a kind that cannot be read" in binary
    assert "table6.csv, table7.csv and 2 more in /" in tables
    assert "--reward COLUMN" in tables

    write("r/results.json", '{\n "acc": 0.')
    write("r/0.monitor.csv", "\0" * 100)
    problems = [line for line in cli("ingest", "r", "--strict", status=1).stderr.splitlines() if "cannot read" in line]
    assert [line.split("/r/")[1].split(":")[0] for line in sorted(problems)] == ["0.monitor.csv", "results.json"]


def test_a_warning_about_many_files_is_given_once():
    notices = [Notice(f"/r/f{number}", "loss is the reward") for number in range(87)] + [Notice("g", "another")]
    assert grouped(notices) == ["f0, f1 and 85 more in /r: loss is the reward", "g: another"]
