# Checks card numbers with a processor that only this folder's main has. From the top of the checkout:
#   go build -o bin/custom ./examples/custom-worker
#   bin/custom run examples/custom-worker/scenario.yaml
# or, for this one gear under a plain gearbox:
#   ENGINE=bin/custom gearbox run examples/custom-worker/scenario.yaml
gears:
  - name: verify
    type: bento
    supervise: {engine: "${ENGINE:}"}
    config:
      bento:
        input: {file: {paths: [examples/custom-worker/cards.jsonl]}}
        pipeline:
          processors:
            - luhn: {number: '${! this.card }'}
            - mapping: 'root = {"id": this.id, "valid": !errored()}'
            - catch: []
        output: {stdout: {}}
