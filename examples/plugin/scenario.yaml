# Masks card numbers in a Go plugin that is pinned to its checksum. From the top of the checkout:
#   go build -o bin/mask ./examples/plugin
#   SHA256=$(sha256sum bin/mask | cut -c1-64) gearbox run examples/plugin/scenario.yaml
gears:
  - name: ingest
    type: bento
    config: {bento: {input: {file: {paths: [examples/orders/orders.jsonl]}}}}

  - name: mask
    type: plugin
    config:
      name: ${PLUGIN:bin/mask}
      sha256: "${SHA256}"

  - name: print
    type: bento
    config: {bento: {output: {stdout: {}}}}

wires:
  - {from: ingest.out, to: mask.in}
  - {from: mask.out, to: print.in}
