gears:
  - name: ingest
    type: bento
    config:
      bento:
        input:
          file:
            paths: [orders.jsonl]

  - name: mask
{{.Gear}}
  - name: print
    type: bento
    config:
      bento:
        output:
          stdout: {}

wires:
  - {from: ingest.out, to: mask.in}
  - {from: mask.out, to: print.in}
