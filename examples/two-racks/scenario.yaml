# One scenario for two machines. The shop takes orders and masks their cards; the warehouse prints them.
# The wire between the racks is guaranteed, so either may be down while the other goes on.
#
# Run both here, with a NATS server, until Ctrl-C:  go run ./examples/two-racks
# Or one on each machine:                           gearbox run scenario.yaml --rack shop --nats URL
meta:
  name: two-racks

racks:
  - name: shop
  - name: warehouse

gears:
  - name: orders
    type: bento
    deploy: shop
    config:
      bento:
        input:
          generate:
            interval: 500ms
            mapping: 'root = {"order": counter(), "card": "4111111111111111"}'

  - name: mask
    type: bento
    deploy: shop
    config:
      bento:
        pipeline:
          processors:
            - mapping: |
                root = this
                root.card = "****" + this.card.slice(-4)

  - name: print
    type: bento
    deploy: warehouse
    config:
      bento:
        output:
          stdout: {}

wires:
  - {from: orders.out, to: mask.in}
  - {from: mask.out, to: print.in}
