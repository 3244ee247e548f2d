"""A gear that masks card numbers. An exception fails the one message."""

import json

import gearbox


def mask(message: gearbox.Message) -> gearbox.Result:
    order = json.loads(message.text)
    order["card"] = "****" + order["card"][-4:]
    return json.dumps(order, sort_keys=True, separators=(",", ":"))


gearbox.serve(mask)
