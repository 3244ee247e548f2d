# The configs suite. Paths are relative to a config's own directory. One without an input reads
# orders.jsonl, and one without an output writes out/orders. No result may depend on order or time.

- name: mapping
  pipeline: &mask
    processors:
      - mapping: |
          root = this
          root.card = "****" + this.card.slice(-4)
          root.large = this.amount > 500

- name: mappings
  pipeline:
    processors:
      - mapping: |
          root = this.without("card")
          root.total = this.items.map_each(item -> item.price * item.qty).sum()
      - mutation: |
          root.user.name = this.user.name.uppercase()
          root.items = deleted()
      - mapping: |
          root.order = this
          root.tier = match { this.amount > 800 => "gold", this.amount > 300 => "silver", _ => "plain" }

- name: filter
  pipeline:
    processors:
      - mapping: root = if this.amount < 500 || this.region == "west" { deleted() }

- name: switch
  pipeline:
    processors:
      - switch:
          - check: this.amount > 800
            processors: [{mutation: root.tier = "gold"}]
          - check: this.region == "north"
            processors: [{mapping: 'root = this.without("card")'}]
          - processors: [{mutation: root.tier = "plain"}]

- name: try_catch
  pipeline:
    processors:
      - try:
          - mutation: root.checked = if this.id % 10 == 0 { throw("the order is on hold") } else { true }
          - mutation: root.card = this.card.slice(-4)
      - catch:
          - mapping: 'root = {"id": this.id, "held": error().contains("on hold")}'

- name: branch
  pipeline:
    processors:
      - branch:
          request_map: root = this.user
          processors: [{mapping: root.key = this.name.uppercase()}]
          result_map: root.user.key = this.key

- name: workflow
  pipeline:
    processors:
      - workflow:
          branches:
            total:
              request_map: root = this.items
              processors: [{mapping: root = this.map_each(item -> item.price * item.qty).sum()}]
              result_map: root.total = this
            tax:
              request_map: root.total = this.total
              processors: [{mapping: root.tax = (this.total * 0.2).round()}]
              result_map: root.tax = this.tax

- name: json_schema
  pipeline:
    processors:
      - json_schema:
          schema: |
            {"type": "object", "required": ["id", "amount", "user"], "properties": {
              "id": {"type": "integer"}, "amount": {"type": "number", "minimum": 0},
              "region": {"enum": ["north", "south", "east", "west"]},
              "user": {"type": "object", "required": ["name"]}, "items": {"type": "array", "minItems": 1}}}

- name: jq
  pipeline:
    processors:
      - jq: {query: '{id, name: .user.name, skus: [.items[].sku], large: (.amount > 500)}'}

- name: jmespath
  pipeline:
    processors:
      - jmespath: {query: '{id: id, name: user.name, skus: items[?qty > `1`].sku}'}

- name: grok
  input: {file: {paths: [access.log]}}
  pipeline:
    processors:
      - grok:
          expressions:
            - '%{IPV4:client} %{USER:user} \[%{HTTPDATE:time}\] "%{WORD:method} %{NOTSPACE:path}" %{INT:status:int} %{INT:bytes:int} "%{GREEDYDATA:agent}"'

- name: unarchive
  pipeline:
    processors:
      - mapping: 'root = this.items.map_each(item -> item.merge({"order": this.id}))'
      - unarchive: {format: json_array}

- name: dedupe
  input: {file: {paths: [repeats.jsonl]}}
  pipeline:
    processors:
      - dedupe: {cache: seen, key: '${! this.id }'}
  cache_resources:
    - {label: seen, memory: {default_ttl: 1h}}

- name: cache
  pipeline:
    processors:
      - branch:
          processors: [{cache: {resource: depots, operator: get, key: '${! this.region }'}}]
          result_map: root.depot = content().string()
  cache_resources:
    - label: depots
      memory: {init_values: {north: Oslo, south: Naples, east: Riga, west: Porto}}

- name: compress
  packed: true
  pipeline:
    processors:
      - compress: {algorithm: gzip}
      - mapping: root = content().encode("base64")

- name: resource
  pipeline:
    processors: [{resource: mask}]
  processor_resources:
    - label: mask
      mutation: root.card = "****" + this.card.slice(-4)

- name: csv
  input: {csv: {paths: [orders.csv]}}
  pipeline:
    processors:
      - mutation: |
          root.id = this.id.number()
          root.amount = this.amount.number()

- name: generate
  input:
    generate:
      count: MESSAGES
      interval: ""
      mapping: |
        let id = counter()
        root = {"id": $id, "amount": $id % 1000, "card": "4000123412341234", "region": "north", "user": {"name": "user-%d".format($id)}}
        root.items = [{"sku": "sku-00017", "qty": 2, "price": 12.5}, {"sku": "sku-00342", "qty": 1, "price": 80.25}]
  pipeline: *mask

- name: gzip_file
  input:
    file:
      paths: [orders.gz]
      scanner: {decompress: {algorithm: gzip, into: {lines: {}}}}
  pipeline: *mask

- name: broker_input
  input:
    broker:
      inputs: [{file: {paths: [first.jsonl]}}, {file: {paths: [second.jsonl]}}]
  pipeline: *mask

- name: switch_output
  pipeline: *mask
  output:
    switch:
      cases:
        - {check: this.amount > 800, output: {file: {path: out/gold}}}
        - {check: this.amount > 300, output: {file: {path: out/silver}}}
        - {output: {file: {path: out/plain}}}

- name: fan_out
  pipeline: *mask
  output:
    broker:
      pattern: fan_out
      outputs: [{file: {path: out/orders}}, {file: {path: out/copy}}]

- name: interpolated_path
  pipeline: *mask
  output: {file: {path: 'out/${! this.region }'}}

- name: batch_archive
  pipeline: *mask
  output:
    broker:
      outputs: [{file: {path: out/orders}}]
      # As lines, the file is the same whichever messages share a batch.
      batching: {count: 100, period: 100ms, processors: [{archive: {format: lines}}]}

- name: output_processors
  pipeline: *mask
  output:
    file: {path: out/orders}
    processors:
      - mapping: 'root = "%v,%v,%v".format(this.id, this.card, this.user.name)'
