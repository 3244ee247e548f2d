# Scores orders with two copies of a plain Python script, and prints them in their order.
# Run it from the top of the checkout: gearbox run examples/python-exec/scenario.yaml
gears:
  - name: ingest
    type: bento
    config:
      bento:
        input:
          file:
            paths: [examples/orders/orders.jsonl]

  - name: score
    type: exec
    config:
      name: python3
      args: [score.py]
    supervise:
      dir: examples/python-exec
      replicas: 2
      timeout: 5s
      memory: 256MiB

  - name: print
    type: bento
    config:
      bento:
        output:
          stdout: {}

wires:
  - {from: ingest.out, to: score.in}
  - {from: score.out, to: print.in}
