# Routes alerts by severity. One that matches no case is not lost: it leaves by the error port.
# Run it from the top of the checkout: gearbox run examples/router/scenario.yaml
meta:
  name: router

gears:
  - name: ingest
    type: bento
    config:
      bento:
        input:
          file:
            paths: [examples/router/alerts.jsonl]

  - name: route
    type: bento
    ports:
      inputs: [in]
      outputs: [page, ticket]
    config:
      bento:
        output:
          switch:
            cases:
              - check: this.severity == "critical"
                output:
                  flux_out_route: {name: page}
              - check: this.severity == "warning"
                output:
                  flux_out_route: {name: ticket}

  # Stands in for three sinks: flux_port is the port by which a message came.
  - name: print
    type: bento
    ports:
      inputs: [page, ticket, rejected]
    config:
      bento:
        pipeline:
          processors:
            - mapping: 'root = "%s: %s".format(@flux_port, content())'
        output:
          stdout: {}

wires:
  - {from: ingest.out, to: route.in}
  - {from: route.page, to: print.page}
  - {from: route.ticket, to: print.ticket}
  - {from: route.error, to: print.rejected}
