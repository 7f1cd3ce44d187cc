"""Files as TensorBoard, Transformers, MLflow and Excel write them."""

import io
import json
import struct

import google_crc32c
from helpers import write

from trajstore.ingest import sources
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.options import Options
from trajstore.ingest.resume.chains import BlockReader, parse_block
from trajstore.values import from_json

TIME_S = 1_710_000_000


def runs_of(path, **options):
    return registry.runs_in(File(sources.identify(path)._replace(options=Options(**options))))


def rows_of(run):
    """Without a store: each good row as a dict, and each bad line's number and cause."""
    good, bad = [], []
    for block in BlockReader(*run):
        rows = parse_block(run.parser, block)
        parts = {name: getattr(rows, name).split(b"\n") for name in ("action", "observation") if getattr(rows, name)}
        for index, number in enumerate(block.numbers):
            if index in rows.bad:
                bad.append((number, rows.bad[index][0]))
            else:
                found = {name: from_json(lines[index] or b"null") for name, lines in parts.items()}
                good.append({"step": rows.step[index], "reward": rows.reward[index], **found})
    return good, bad


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number, value):
    """A field of a protobuf message. Bytes are a text, a message or packed numbers."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value % 2**64)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def event(step, content):
    """One record of an event file."""

    def checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    data = b"\x09" + struct.pack("<d", TIME_S + step) + field(2, step) + content
    length = struct.pack("<Q", len(data))
    return length + checksum(length) + data + checksum(data)


def summary(step, **values):
    return event(step, field(5, b"".join(field(1, field(1, tag.encode()) + value) for tag, value in values.items())))


def simple(value):
    return b"\x15" + struct.pack("<f", value)


def scalar(step, value):
    return summary(step, loss=simple(value))


def tensor(dtype, content, plugin=b"scalars"):
    return field(8, field(1, dtype) + content) + (field(9, field(1, field(1, plugin))) if plugin else b"")


def restart(step):
    return event(step, field(7, field(1, 1)))


def event_file(records):
    return event(0, field(3, b"brain.Event:2")) + b"".join(records)


def trainer_state(history):
    return json.dumps({"global_step": 0, "log_history": list(history)}, indent=2, sort_keys=True) + "\n"


def run_meta(name, status=3, stage="active"):
    return (
        f"end_time: {'null' if status == 1 else TIME_S * 1000 + 5000}\nexperiment_id: '1'\nlifecycle_stage: {stage}\n"
        f"run_id: id-{name}\nrun_name: {name}\nstart_time: {TIME_S * 1000}\nstatus: {status}\ntags: []\n"
    )


def mlflow_run(experiment, name, metrics, params=None, **meta):
    """`metrics` has each one's values from step 0 on, or the text of its file."""
    if not (experiment / "meta.yaml").exists():
        write(experiment / "meta.yaml", f"experiment_id: '1'\nlifecycle_stage: active\nname: sweep {experiment.name}\n")
    for key, found in metrics.items():
        lines = (f"{TIME_S * 1000 + step} {value} {step}\n" for step, value in enumerate(found))
        write(experiment / name / "metrics" / key, found if isinstance(found, str) else "".join(lines))
    for key, text in (params or {}).items():
        write(experiment / name / "params" / key, text)
    return write(experiment / name / "meta.yaml", run_meta(name, **meta))


def workbook(merged=(), **sheets):
    from openpyxl import Workbook

    book, file = Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for area in merged:
            sheet.merge_cells(area)
    book.save(file)
    return file.getvalue()
