# Reads orders from a file, masks their card numbers and prints them.
# Run it from the top of the checkout: gearbox run examples/orders/scenario.yaml
meta:
  name: orders

gears:
  - name: ingest
    type: bento
    config:
      bento:
        input:
          file:
            paths: [examples/orders/orders.jsonl]

  - name: mask
    type: bento
    config:
      bento:
        pipeline:
          processors:
            - mapping: |
                root = this
                root.card = "****" + this.card.slice(-4)

  - name: print
    type: bento
    config:
      bento:
        output:
          stdout: {}

wires:
  - {from: ingest.out, to: mask.in}
  - {from: mask.out, to: print.in}
