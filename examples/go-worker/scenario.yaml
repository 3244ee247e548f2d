# Splits orders into payments in a Go worker. Outside a demonstration, name a built binary.
# Run it from the top of the checkout: gearbox run examples/go-worker/scenario.yaml
gears:
  - name: ingest
    type: bento
    config: {bento: {input: {file: {paths: [examples/orders/orders.jsonl]}}}}

  - name: split
    type: worker
    config:
      name: go
      args: [run, ./examples/go-worker]
      settings: {most: 500}

  - name: print
    type: bento
    config: {bento: {output: {stdout: {}}}}

wires:
  - {from: ingest.out, to: split.in}
  - {from: split.out, to: print.in}
