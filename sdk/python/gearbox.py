"""The Python SDK for Gearbox gears of type worker. Copy this file beside your own.

A whole gear is one function and one call:

    import gearbox

    gearbox.serve(lambda message: message.text.upper())

It needs Python 3.10 and cbor2. From this import on, whatever the process prints
goes to the gear's log, and the logging module's records keep their levels.
"""

from __future__ import annotations

import faulthandler
import io
import json
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from time import monotonic
from types import MappingProxyType
from typing import IO, Any, NoReturn, TypeAlias

PROTOCOL = 1

# The longest that an answer waits for the rest of its batch, and a measurement for others.
_ANSWER_DELAY = 0.002
_REPORT_DELAY = 0.2
# How long a source that is to stop may stay blocked before it is interrupted.
_DRAIN_DELAY = 1.0
# The protocol's limits.
_BATCH_BYTES = 128 << 10
_EMIT_BYTES = 16 << 20
_MAX_META = 1 << 20
_MAX_OUTPUTS = 1 << 20
_OUTPUTS_FACTOR = 4
_MAX_REASON = 16 << 10

_Fields: TypeAlias = dict[str, Any]
Body: TypeAlias = bytes | str


class Retry(Exception):
    """Raise it for trouble that may pass: the message comes again, with back-off."""


class Message:
    """An input. The object serves the next message too, so keep its values, not it."""

    __slots__ = ("_answers", "_ids", "_item", "body")

    body: bytes
    _answers: list[Any]  # Those so far in its batch, whose number is the message's place.
    _ids: bytes
    _item: _Fields  # The last item in long form, from which bare bodies inherit.

    @property
    def text(self) -> str:
        """The body as UTF-8. json.loads is faster on this than on the body."""
        return self.body.decode()

    @property
    def port(self) -> str:
        """The input port that it came in by."""
        return self._item.get("port") or "in"

    @property
    def meta(self) -> Mapping[str, str]:
        """The metadata, read-only. An Output can change it."""
        return MappingProxyType(_present(self._item.get("meta") or {}))

    @property
    def id(self) -> str:
        """A UUID that stays the same across replays, so it serves as an idempotency key."""
        start = 16 * len(self._answers)
        h = self._ids[start : start + 16].hex().zfill(32)
        return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"


class Output:
    """An output that is more than a body.

    body defaults to the input's, and port to the gear's first output port. meta is laid
    over the input's, and a None in it removes the key. For a source, settled is called on
    another thread with True once all that came of the message is written, filtered or
    stored, or with False if it was refused. That is the time to acknowledge it.
    """

    __slots__ = ("body", "meta", "port", "settled")

    def __init__(
        self,
        body: Body | None = None,
        *,
        port: str | None = None,
        meta: Mapping[str, str | None] | None = None,
        settled: Callable[[bool], object] | None = None,
    ) -> None:
        self.body, self.port, self.meta, self.settled = body, port, meta, settled


Result: TypeAlias = Body | Output | Message | Iterable[Body | Output | Message] | None


class _Metric:
    """One series. Any thread may use it."""

    def __init__(self, gear: Gear, name: str, labels: Mapping[str, object]) -> None:
        self._gear = gear
        pairs = frozenset((key, _valid_text(str(value))) for key, value in labels.items())
        self._series = type(self).__name__.lower(), _valid_text(name), pairs

    def _record(self, value: float, events: int = 0, *, replace: bool = False) -> None:
        gear, value = self._gear, float(value)
        with gear._measuring:
            if not gear._samples:
                _after(_REPORT_DELAY, gear._report)
            total, count = (0.0, 0) if replace else gear._samples.get(self._series, (0.0, 0))
            gear._samples[self._series] = total + value, count + events


class Counter(_Metric):
    """A metric that only rises. The supervisor keeps its total across restarts."""

    def add(self, n: float = 1) -> None:
        self._record(n)


class Gauge(_Metric):
    """A metric that has a level."""

    def set(self, level: float) -> None:
        self._record(level, replace=True)


class Timer(_Metric):
    """A metric that counts events and adds up how long they took."""

    def observe(self, seconds: float) -> None:
        self._record(seconds, 1)

    @contextmanager
    def time(self) -> Iterator[None]:
        """Observe a with block."""
        start = monotonic()
        try:
            yield
        finally:
            self.observe(monotonic() - start)


class Gear:
    """The worker's link to its supervisor. Get it from connect."""

    def __init__(self, link: _Link, config: _Fields) -> None:
        self.name: str = config["gear"]
        self.inputs: list[str] = config["inputs"]
        self.outputs: list[str] = config["outputs"]
        self.settings: dict[str, Any] = config["settings"]
        #: Set when a source is to stop. Wait on it in place of sleeping.
        self.stopping = threading.Event()
        self._link, self._config = link, config
        self._port = next((port for port in self.outputs if port != "error"), "out")
        self._max_message: int = config["max_message"]
        self._measuring = threading.Lock()
        self._samples: dict[tuple[str, str, frozenset[tuple[str, str]]], tuple[float, int]] = {}

    def counter(self, name: str, /, **labels: object) -> Counter:
        return Counter(self, name, labels)

    def gauge(self, name: str, /, **labels: object) -> Gauge:
        return Gauge(self, name, labels)

    def timer(self, name: str, /, **labels: object) -> Timer:
        return Timer(self, name, labels)

    def fail(self, reason: str) -> NoReturn:
        """End the process because the gear cannot work at all, as with bad settings."""
        self._link.send("fault", {"text": _valid_text(reason), "fatal": True})
        sys.exit(1)

    def _report(self) -> None:
        with self._measuring:
            samples = [
                {"type": kind, "name": name, "labels": dict(labels), "value": value, "count": count}
                for (kind, name, labels), (value, count) in self._samples.items()
            ]
            self._samples.clear()
            if samples:
                self._link.send("metrics", {"samples": samples})


@cache
def connect() -> Gear:
    """Return the gear, for its settings and metrics.

    The time until serve or source counts against start_timeout.
    """
    if _link is None:
        print(
            "this program is a gear for Gearbox, and does nothing by itself\n"
            f"hint: try it with gearbox pipe --type worker -- {sys.executable} {sys.argv[0]}",
            file=sys.stderr,
        )
        # A clean exit tells a supervisor that took this for a plugin not to try again.
        sys.exit(0 if "GEARBOX_PLUGIN" in os.environ else 1)
    faulthandler.register(signal.SIGQUIT, file=2)
    _link.send("hello", {"protocol": PROTOCOL, "stacks": True})
    config = next(fields for kind, fields in _link.frames() if kind == "configure")
    logging.root.setLevel(_LEVELS.get(config.get("log_level") or "info", logging.CRITICAL))
    return Gear(_link, config)


def serve(handle: Callable[[Message], Result]) -> NoReturn:
    """Call handle for one message after another, and exit when there are no more.

    It returns a body (bytes or str), an Output, the message itself, a list or generator of
    those, or None to filter the message or, in a sink, to confirm it. An exception fails
    the message, with the traceback as its reason, and none of its outputs goes out.
    """
    gear = connect()
    gear._link.send("ready", {})
    for kind, fields in gear._link.frames():
        if kind == "deliver":
            _answer(gear, handle, fields)
        elif kind == "finish":
            break
    gear._report()
    sys.exit(0)


def source(read: Callable[[], Iterable[Body | Output]]) -> NoReturn:
    """Emit what read yields, and exit when it has ended and all is settled.

    The next message is asked for only when downstream has room. When the gear is to stop,
    the generator is closed; if it stays blocked for a second, it gets KeyboardInterrupt.
    Any other exception counts as a crash. Call this from the main thread.
    """
    gear = connect()
    try:
        _Source(gear).run(read)
    finally:
        gear._report()
    sys.exit(0)


def _answer(gear: Gear, handle: Callable[[Message], Result], batch: _Fields) -> None:
    # This loop is the SDK's whole cost per message. A bare body in and a bare body out
    # take no call but to handle and the clock: cbor2 deals with them a frame at a time.
    answers: list[Any] = []
    answer: Any
    message = Message()
    message._answers, message._ids, message._item = answers, batch.get("flux_ids") or b"", {}
    sent, bulk, due = 0, 0, monotonic() + _ANSWER_DELAY
    for item in batch["messages"]:
        if type(item) is not bytes:
            if type(item) is dict:
                message._item, item = item, item["body"]
            item = _as_bytes(item)
        message.body = item
        try:
            answer = handle(message)
            if type(answer) is not str and type(answer) is not bytes:
                answer, size = _outputs(gear, message, answer)
                bulk += size
                if bulk > _BATCH_BYTES:
                    due = 0.0
        except Exception as error:
            answer = _failure(error)
        answers.append(answer)
        if monotonic() > due:
            _send_answers(gear, batch["id"] + sent, answers[sent:])
            answers[sent:] = [None] * (len(answers) - sent)  # Their memory is free to go.
            sent, bulk, due = len(answers), 0, monotonic() + _ANSWER_DELAY
    if len(answers) > sent:
        _send_answers(gear, batch["id"] + sent, answers[sent:])


def _send_answers(gear: Gear, first: int, answers: list[Any]) -> None:
    """Send them in one frame, unless a bare body among them is huge or not valid text."""
    if sum(map(len, answers)) <= gear._max_message // 4:  # A character may take four bytes.
        with suppress(UnicodeEncodeError):
            gear._link.send("result", {"id": first, "port": gear._port, "answers": answers})
            return
    for number, answer in enumerate(answers, first):
        try:
            checked = _checked(gear, answer) if isinstance(answer, bytes | str) else answer
        except ValueError as error:
            checked = _failure(error)
        gear._link.send("result", {"id": number, "port": gear._port, "answers": [checked]})


def _outputs(gear: Gear, message: Message, result: object) -> tuple[list[_Fields], int]:
    """Return a handler's result as it travels, and roughly its size."""
    if result is None:
        return [], 0
    if isinstance(result, _ONE_OUTPUT) or not isinstance(result, Iterable):
        result = [result]
    outputs: list[_Fields] = []
    total, limit = 0, _OUTPUTS_FACTOR * gear._max_message
    for output in result:
        fields, size = _long_form(gear, output, message)
        outputs.append(fields)
        total += size
        if total > limit or len(outputs) > _MAX_OUTPUTS:
            raise ValueError(
                f"the outputs of one message are over the limit of {limit} bytes or "
                f"{_MAX_OUTPUTS} outputs\nhint: raise --max-message, or split it in two steps"
            )
    return outputs, total + 16 * len(outputs)


# A mapping is iterable, but its keys are not what its author meant to send.
_ONE_OUTPUT = (bytes, str, bytearray, memoryview, Output, Message, Mapping)


def _long_form(gear: Gear, output: object, origin: Message | None) -> tuple[_Fields, int]:
    """Check an output, so that a mistake in it fails one message and not the frame."""
    if not isinstance(output, Output):
        if output is origin is not None:
            return {}, 0
        body = _checked(gear, output)
        return {"body": body}, len(body)
    fields: _Fields = {}
    size = 0
    if output.meta is not None:
        meta = fields["meta"] = _present({**(origin.meta if origin else {}), **output.meta})
        size = sum(_text_size(key) + _text_size(value) for key, value in meta.items())
        if size > _MAX_META:
            raise ValueError(f"metadata of {size} bytes is over the limit of {_MAX_META}")
    if output.port is not None:
        fields["port"] = output.port
        size += _text_size(output.port)
    if output.body is not None or origin is None:
        fields["body"] = _checked(gear, output.body)
        size += len(fields["body"])
    return fields, size


def _checked(gear: Gear, body: object) -> bytes:
    data = _as_bytes(body)
    if len(data) > gear._max_message:
        raise ValueError(
            f"a message of {len(data)} bytes is over the limit of {gear._max_message}\n"
            "hint: raise --max-message"
        )
    return data


def _as_bytes(body: object) -> bytes:
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, (bytes, bytearray, memoryview)):
        return bytes(body)
    raise TypeError(
        f"a body must be bytes or str, not {type(body).__name__}\nhint: use json.dumps or str"
    )


def _text_size(text: object) -> int:
    if not isinstance(text, str):
        raise TypeError(f"ports and metadata must be str, not {type(text).__name__}")
    return len(text.encode())


def _present(meta: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in meta.items() if value is not None}


def _valid_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _failure(error: Exception) -> _Fields:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    reason = "".join(report.format()).rstrip()
    if len(reason) > _MAX_REASON:
        reason = f"{reason[: _MAX_REASON // 2]} … {reason[-_MAX_REASON // 2 :]}"
    # Unlike the reason, this is logged, so it quotes nothing of the message.
    at = type(error).__name__
    if report.stack:
        at += f" at {os.path.basename(report.stack[0].filename)}:{report.stack[0].lineno}"
    retry = isinstance(error, Retry)
    return {"failure": {"reason": _valid_text(reason), "at": _valid_text(at), "retry": retry}}


class _Source:
    """Runs a generator on the main thread, while one other thread listens and one writes.

    What piles up during a write goes out together, so load makes batches.
    """

    def __init__(self, gear: Gear) -> None:
        self.gear = gear
        self.changed = threading.Condition()
        self.next_id = self.credit = self.inherited = self.unsettled_bytes = 0
        self.unsettled: dict[int, tuple[int, Callable[[bool], object] | None]] = {}
        self.queued: list[_Fields] = []
        self.sent = 0
        self.interruptible = False

    def run(self, read: Callable[[], Iterable[Body | Output]]) -> None:
        wanted = not self.gear._config.get("source_ended")
        self.gear._link.send("ready", {"source": wanted})
        signal.signal(signal.SIGINT, self.on_interrupt)
        listener = _start(self.listen)
        if wanted:
            _start(self.write)
            outputs = iter(read())
            try:
                self.emit(outputs)
            finally:
                self.wait(lambda: self.sent == self.next_id)
            # The generator stays open until now, since callbacks may need what it holds.
            self.wait(lambda: self.credit > 0 and not self.unsettled and not self.inherited)
            if isinstance(outputs, Generator):
                outputs.close()
            self.gear._link.send("end", {})
        listener.join()

    def wait(self, holds: Callable[[], bool]) -> None:
        with self.changed:
            self.changed.wait_for(holds)

    def has_room(self) -> bool:
        return self.next_id < self.credit and self.unsettled_bytes < _EMIT_BYTES

    def emit(self, outputs: Iterator[Body | Output]) -> None:
        gear = self.gear
        while True:
            if not self.has_room():
                self.wait(lambda: self.has_room() or gear.stopping.is_set())
            if gear.stopping.is_set():
                return
            try:
                self.interruptible = True
                output = next(outputs)
            except (StopIteration, KeyboardInterrupt):
                return
            finally:
                self.interruptible = False
            item, size = _long_form(gear, output, None)
            item.setdefault("port", gear._port)
            settled = output.settled if isinstance(output, Output) else None
            with self.changed:
                self.unsettled[self.next_id] = size, settled
                self.unsettled_bytes += size
                self.next_id += 1
                self.queued.append(item)
                if len(self.queued) == 1:
                    self.changed.notify_all()

    def on_interrupt(self, *_: object) -> None:
        if self.interruptible and self.gear.stopping.is_set():
            raise KeyboardInterrupt

    def write(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.queued)
                items, self.queued = self.queued, []
            self.gear._link.send("emit", {"id": self.sent, "messages": items})
            with self.changed:
                self.sent += len(items)
                self.changed.notify_all()

    def listen(self) -> None:
        for kind, fields in self.gear._link.frames():
            if kind == "settle":
                self.settle(fields)
            elif kind == "deliver":
                _answer(self.gear, _refuse, fields)
            elif kind == "drain":
                self.gear.stopping.set()
                main = threading.main_thread().ident
                _after(_DRAIN_DELAY, partial(signal.pthread_kill, main or 0, signal.SIGINT))
            elif kind == "finish":
                return
            with self.changed:
                self.changed.notify_all()

    def settle(self, fields: _Fields) -> None:
        freed = 0
        for fate in "done", "refused":
            for first, count in fields.get(fate) or ():
                for number in range(first, first + count):
                    size, settled = self.unsettled[number]
                    if settled:
                        settled(fate == "done")
                    del self.unsettled[number]
                    freed += size
        with self.changed:
            self.unsettled_bytes -= freed
            self.inherited = fields.get("inherited") or 0
            self.credit = max(self.credit, fields["credit"])


def _refuse(_: Message) -> NoReturn:
    raise TypeError("this gear is a source, and takes no input")


def _start(work: Callable[[], object]) -> threading.Thread:
    """Start a thread that takes the process with it if it fails."""

    def run() -> None:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _after(seconds: float, work: Callable[[], object]) -> None:
    timer = threading.Timer(seconds, work)
    timer.daemon = True
    timer.start()


class _Link:
    """Frames on a pair of streams. Any thread may send."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader, self.writer = reader, writer
        self.sending = threading.Lock()

    def frames(self) -> Iterator[tuple[str, Any]]:
        while True:
            kind, fields = cbor2.loads(self.read(int.from_bytes(self.read(4), "big")))
            yield kind, fields

    def read(self, size: int) -> bytes:
        data = self.reader.read(size)
        if len(data) < size:
            os._exit(1)  # The supervisor has gone. There is nobody to answer.
        return data

    def send(self, kind: str, fields: _Fields) -> None:
        self.write(cbor2.dumps([kind, fields]))

    def write(self, item: bytes) -> None:
        with self.sending:
            self.writer.write(len(item).to_bytes(4, "big") + item)
            self.writer.flush()


_LEVELS = {"error": 40, "warn": 30, "info": 20, "debug": 10, "trace": 1}
_RECORD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _JSONLines(logging.Formatter):
    """The form in which the supervisor relays a record with its level and extra fields."""

    def format(self, record: logging.LogRecord) -> str:
        line = {key: value for key, value in vars(record).items() if key not in _RECORD_FIELDS}
        line["level"] = next(
            (n for n, least in _LEVELS.items() if record.levelno >= least), "trace"
        )
        line["message"] = super().format(record)
        if record.name != "root":
            line["logger"] = record.name
        return json.dumps(line, default=str)


def _take_stdio() -> _Link:
    """Move stdin and stdout to private descriptors for the frames.

    From then on stdin reads as empty and stdout goes to stderr, for Python, its C
    libraries and its children alike, so a stray print cannot harm a frame.
    """
    link = _Link(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    for other in logging.root.handlers[:]:
        if getattr(other, "stream", None) in (sys.stdout, sys.stderr):
            logging.root.removeHandler(other)
    handler = logging.StreamHandler()
    handler.setFormatter(_JSONLines())
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.INFO)
    return link


# The variable is removed because the worker's own children are not workers.
_link = _take_stdio() if os.environ.pop("GEARBOX_WORKER", "") else None

try:
    import cbor2
except ImportError:
    _problem = f"{sys.executable} cannot import cbor2"
    _cure = "pip install cbor2, or apt install python3-cbor2 and run /usr/bin/python3"
    if _link is None:
        raise ImportError(f"{_problem}\nhint: {_cure}") from None
    # A fatal fault, spelt by hand, since no restart would mend this.
    _fault = b"\x82efault\xa3efatal\xf5"
    for _key, _value in ((b"dtext", _problem), (b"dhint", _cure)):
        _text = _valid_text(_value).encode()
        _fault += _key + b"\x79" + len(_text).to_bytes(2, "big") + _text
    _link.write(_fault)
    sys.exit(1)
