# Takes payments from a Redis stream, masks the card, scores them in Python, and inserts them into PostgreSQL.
# Make the table, and run it from the top of the checkout:
#   psql "$DATABASE_URL" -f examples/payments/schema.sql
#   gearbox run examples/payments/scenario.yaml
#   redis-cli xadd payments '*' body '{"id":1,"card":"4111111111111111","amount":830}'
gears:
  - name: mask
    type: bento
    config:
      bento:
        input:
          redis_streams:
            url: ${REDIS_URL:redis://127.0.0.1:6379}
            streams: [payments]
            consumer_group: gearbox
            client_id: gearbox
        pipeline:
          processors:
            - mutation: root.card = "****" + this.card[-4:]

  - name: score
    type: exec
    config: {name: python3, args: [examples/payments/score.py]}

  - name: store
    type: bento
    config:
      bento:
        output:
          sql_insert:
            driver: postgres
            dsn: ${DATABASE_URL:postgres://127.0.0.1/payments?sslmode=disable}
            table: payments
            columns: [id, card, amount, risk]
            args_mapping: root = [this.id, this.card, this.amount, this.risk]
            # A write is at least once, and this makes a repeat harmless.
            suffix: ON CONFLICT (id) DO NOTHING

wires:
  - {from: mask.out, to: score.in}
  - {from: score.out, to: store.in}
