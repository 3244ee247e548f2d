# Scores orders in Python. PYTHON may name an interpreter that has cbor2.
# Run it from the top of the checkout: gearbox run examples/python-scorer/scenario.yaml
gears:
  - name: ingest
    type: bento
    config: {bento: {input: {file: {paths: [examples/orders/orders.jsonl]}}}}

  - name: score
    type: worker
    ports: {inputs: [in], outputs: [accept, review]}
    config:
      name: ${PYTHON:python3}
      args: [examples/python-scorer/score.py]
      settings: {limit: 500}
    supervise:
      replicas: 2
      env: {PYTHONPATH: sdk/python}  # Or copy gearbox.py beside the script.

  - name: print
    type: bento
    config:
      bento:
        pipeline:
          processors:
            - mapping: |
                root = this
                root.hold = @why.or(deleted())
        output: {stdout: {}}

wires:
  - {from: ingest.out, to: score.in}
  - {from: score.accept, to: print.in}
  - {from: score.review, to: print.in}
