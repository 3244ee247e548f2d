# Two plain commands: cat is the source, jq reshapes each order, and a bento gear prints it.
# Run it from the top of the checkout: gearbox run examples/jq/scenario.yaml
gears:
  - name: ingest
    type: exec
    config:
      name: cat
      args: [examples/orders/orders.jsonl]

  - name: reshape
    type: exec
    config:
      name: jq
      # -c keeps each reply on one line.
      args: [-c, '{id, large: (.amount > 100), last4: .card[-4:]}']

  - name: print
    type: bento
    config:
      bento:
        output:
          stdout: {}

wires:
  - {from: ingest.out, to: reshape.in}
  - {from: reshape.out, to: print.in}
