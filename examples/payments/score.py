"""Adds a risk between 0 and 1 to each payment."""

import json
import sys

for line in sys.stdin:
    payment = json.loads(line)
    payment["risk"] = min(max(payment["amount"], 0) / 1000, 1)
    print(json.dumps(payment))
