"""The Python twin of the gear in sdk_gear_test.go."""

import ctypes
import logging
import os
import subprocess
import sys
import time

print("printed before the SDK", flush=True)
print("buffered before the SDK")

import gearbox  # noqa: E402

gear = gearbox.connect()
if "refuse" in gear.settings:
    gear.fail(gear.settings["refuse"])
retried = set()


def split(words):
    for word in words:
        if word == "fail":
            raise ValueError("bad order 4111")
        yield word


def handle(message):
    verb, _, rest = message.body.decode(errors="replace").partition(" ")
    match verb:
        case "split":
            return split(rest.split())
        case "route":
            return [gearbox.Output(word, port=word) for word in rest.split()]
        case "tag":
            tags = {"seen": f"{message.meta['tier']}@{message.port}", "secret": None}
            return [b"untagged", gearbox.Output(meta=tags)]
        case "id":
            return message.id
        case "retry":
            if message.id not in retried:
                retried.add(message.id)
                raise gearbox.Retry("the server is down")
            return "second try"
        case "setting":
            return str(gear.settings[rest])
        case "where":
            return f"{os.environ['PLACE']} {os.path.basename(os.getcwd())}"
        case "log":
            logging.debug("too fine")
            logging.warning("running %s", "low", extra={"left": 3})
            logging.error("ran out")
        case "measure":
            gear.counter("orders", tier="gold").add(2)
            gear.gauge("depth").set(float(rest))
            gear.timer("call").observe(0.25)
        case "print":
            print("printed by the handler" + sys.stdin.read())
            ctypes.CDLL(None).write(1, b"\0\0\0\1 written to descriptor 1\n", 29)
            subprocess.run(["echo", "printed by a child"], check=True)
        case "panic":
            ctypes.string_at(0)
        case "exit":
            os._exit(9)
        case "sleep":
            time.sleep(int(rest) / 1000)
        case "touch":
            open(rest, "w").close()
        case "await":
            while not os.path.exists(rest):
                time.sleep(0.005)
        case "repeat":
            return b"x" * int(rest)
        case "eval":
            return eval(rest)
    return message


def count():
    def note(number, done):
        with open("settled", "a") as file:
            print(number, "done" if done else "refused", file=file)

    for number in range(gear.settings["count"]):
        settled = lambda done, number=number: note(number, done)  # noqa: E731
        yield gearbox.Output(str(number), meta={"tier": "gold"}, settled=settled)
    if gear.settings.get("then") == "wait":
        time.sleep(3600)
    if gear.settings.get("then") == "fail":
        raise OSError("the feed broke")


if "count" in gear.settings:
    gearbox.source(count)
gearbox.serve(handle)
