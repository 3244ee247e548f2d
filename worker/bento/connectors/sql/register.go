// Package sql has the components sql_select, sql_insert and sql_raw, for PostgreSQL and MySQL.
package sql

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

type fields = []*service.ConfigField

// Register adds the SQL components to the engine.
func Register() {
	lacks := []string{"secret_name", "iam_enabled", "azure", "region", "endpoint", "credentials"}
	reads, runs := connector.Traits{Lacks: lacks}, connector.Traits{Lacks: lacks, Coalesces: true}

	table, columns := service.NewStringField("table"), service.NewStringListField("columns")
	prefix, suffix := service.NewStringField("prefix").Optional(), service.NewStringField("suffix").Optional()
	optionalArgs := service.NewBloblangField("args_mapping").Optional()
	selects := fields{table, columns, service.NewStringField("where").Optional(), optionalArgs, prefix, suffix}
	inserts := fields{table, columns, service.NewBloblangField("args_mapping"), prefix, suffix}
	raw := fields{service.NewStringField("query"), optionalArgs}
	dynamic := service.NewBoolField("unsafe_dynamic_query").Default(false)
	replays := service.NewAutoRetryNacksToggleField()
	output := fields{service.NewOutputMaxInFlightField(), service.NewBatchPolicyField("batching")}
	common := databaseFields()
	spec := func(summary string, own fields) *service.ConfigSpec {
		return service.NewConfigSpec().Stable().Summary(summary).Fields(common...).Fields(own...)
	}

	connector.RegisterInput("sql_select", spec("Reads a table's rows as messages, and ends.", selects).Field(replays), reads, readerOf(selectText))
	connector.RegisterInput("sql_raw", spec("Reads a statement's rows as messages, and ends.", raw).Field(replays), reads, readerOf(rawText))
	connector.RegisterOutput("sql_insert", spec("Writes each message as a row.", inserts).Fields(output...), runs, writerOf(insertText))
	connector.RegisterOutput("sql_raw", spec("Writes each message with a statement.", raw).Field(dynamic).Fields(output...), runs, writerOf(rawText))
	connector.RegisterProcessor("sql_select", spec("Replaces a message with the rows that it looks up.", selects), runs, processorOf(selectText, true))
	connector.RegisterProcessor("sql_insert", spec("Writes a message as a row, and passes it on.", inserts), runs, processorOf(insertText, false))
	connector.RegisterProcessor("sql_raw", spec("Replaces a message with the rows of a statement.", raw).
		Fields(dynamic, service.NewBoolField("exec_only").Default(false)), runs, processorOf(rawText, true))
}
