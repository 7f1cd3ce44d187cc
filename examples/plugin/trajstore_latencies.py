"""Files that begin with the line `# latencies`, and go on with lines such as `tp=4 batch=8 -> 12.5`."""

from trajstore.ingest.formats import File, Format, Run, Trial, read_lines


class Latencies(Format):
    name = "latencies"
    suffixes = (".lat",)

    def runs(self, file: File) -> list[Run] | None:
        if not file.start.startswith(b"# latencies"):
            return None
        return read_lines(file, self.name, trial, skip=lambda line: line.startswith("#"), direction="minimize")


def trial(line: str) -> Trial:
    settings, latency = line.split("->")
    action = {name: int(value) for name, value in (pair.split("=") for pair in settings.split())}
    return Trial(step=None, action=action, reward=float(latency))
