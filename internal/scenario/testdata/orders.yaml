# Scores orders.
meta: {name: Café orders, version: 1.0}
gears:
  - name: ingest
    type: bento
    config:
      log_level: DEBUG
      bento:
        input: {file: {paths: [orders.jsonl]}}
        pipeline:
          processors:
            - mapping: |
                root = this
                root.city = "Zürich"
  - name: score
    type: exec
    config: {name: python3, args: [score.py, 1.10, true, 007, ~]}
    supervise:
      replicas: 2
      timeout: 5s
      memory: 256MiB
      env: {RATE: 0.50, EMPTY: }
  - name: print
    type: bento
    config: {bento: {output: {stdout: {}}}}
wires:
  - {from: ingest.out, to: score.in}
  - {from: score.out, to: print.in, lane: guaranteed}
  - {from: score.error, to: print.in}
