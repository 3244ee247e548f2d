# A plain Bento config runs as a scenario of one gear. This one turns a CSV export into JSON lines.
# Run it from the top of the checkout: gearbox run examples/bento-config/scenario.yaml
input:
  file:
    paths: [examples/bento-config/stock.csv]
    scanner:
      csv: {}

pipeline:
  processors:
    - mapping: |
        root.sku = this.sku.uppercase()
        root.name = this.name
        root.missing = this.minimum.number() - this.count.number()
    - mapping: root = if this.missing <= 0 { deleted() }

output:
  stdout: {}
