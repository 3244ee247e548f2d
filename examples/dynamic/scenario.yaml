# A gear that reads whatever is posted to it, until it is interrupted:
#
#   gearbox run examples/dynamic/scenario.yaml
#   curl http://localhost:4195/inputs/sample -d @examples/dynamic/input.json
#   curl http://localhost:4195/inputs
gears:
  - name: ingest
    type: bento
    config:
      bento:
        input:
          dynamic: {}
  - name: print
    type: bento
    config:
      bento:
        pipeline:
          processors:
            - mapping: root = content().uppercase()
        output:
          stdout: {}
wires:
  - {from: ingest.out, to: print.in}
