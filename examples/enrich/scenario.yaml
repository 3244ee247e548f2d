# Adds a risk score to each payment, by an HTTP call under a deadline. A second gear plays the
# scoring service, so the run goes on until Ctrl-C.
# Run it from the top of the checkout: gearbox run examples/enrich/scenario.yaml
meta:
  name: enrich

gears:
  - name: ingest
    type: bento
    config:
      bento:
        input:
          file:
            paths: [examples/enrich/payments.jsonl]

  - name: enrich
    type: bento
    config:
      bento:
        pipeline:
          threads: 16 # Calls overlap, and the results keep their order.
          processors:
            - branch:
                request_map: root.country = this.country
                processors:
                  - http:
                      # The supervisor holds a request while the gear behind it starts or restarts.
                      url: http://${ADDRESS:127.0.0.1:4195}/gears/scoring/score
                      verb: POST
                      timeout: 5s
                result_map: root.risk = this.risk
        output:
          stdout: {}

  - name: scoring
    type: bento
    config:
      bento:
        input:
          http_server:
            path: /score
        pipeline:
          processors:
            - mapping: |
                root.risk = if ["DE", "UY"].contains(this.country) { "low" } else { "high" }
        output:
          sync_response: {}

wires:
  - {from: ingest.out, to: enrich.in}
