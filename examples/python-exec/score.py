"""Scores orders: one JSON line in, one JSON line out. It knows nothing of Gearbox."""

import json
import sys

for line in sys.stdin:
    order = json.loads(line)
    risk = min(order["amount"] / 1000, 1)
    print(json.dumps({"id": order["id"], "risk": round(risk, 2)}))
