# A config for a stock Bento or Benthos, whose subprocess processor hosts a Gearbox gear.
# The script gains a timeout, replay after a crash, and protection from stray lines.
# Run it from the top of the checkout, with gearbox in PATH: benthos run examples/hosted/engine.yaml
http:
  enabled: false

logger:
  level: none # Its log would share stdout with the results.

input:
  file:
    paths: [examples/hosted/orders.jsonl]

pipeline:
  threads: 1
  processors:
    - subprocess:
        name: gearbox
        args: [pipe, --lockstep, --timeout, 5s, --, python3, examples/python-exec/score.py]
    # The second order has no amount, and crashes the script.
    - catch:
        - mapping: 'root = {"id": this.id, "failed": error().contains("KeyError")}'

output:
  stdout: {}
