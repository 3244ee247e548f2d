"""Scores orders, and sends the risky ones out by a port of their own."""

import json

import gearbox

gear = gearbox.connect()
limit = gear.settings["limit"]
held = gear.counter("orders_held")


def score(message: gearbox.Message) -> gearbox.Result:
    order = json.loads(message.text)
    risk = min(order["amount"] / limit, 1.0)
    scored = json.dumps({"id": order["id"], "risk": round(risk, 2)})
    if risk < 1:
        return scored
    held.add()
    return gearbox.Output(scored, port="review", meta={"why": f"over {limit}"})


gearbox.serve(score)
