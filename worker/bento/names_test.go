package bento_test

import "testing"

func TestWorkflowBranchMayHaveTheNameOfAField(t *testing.T) {
	each(t, map[string]string{"labels": "labels", "headers": "headers"}, func(t *testing.T, name string) {
		r := newRig(t, `{input: {stdin: {}}, output: {stdout: {}}, pipeline: {processors: [
  {workflow: {meta_path: "", branches: {`+name+`: {processors: [{mapping: 'root = this.card[-2:]'}], result_map: root.card = content().string()}}}}]}}`)
		same(t, "stdout", r.run(`{"card":"1234"}`+"\n"), `{"card":"34"}`)
	})
}

func TestPluginKeepsTheNameOfAConnector(t *testing.T) {
	run := func(plugin string) []string {
		return newRig(t, "{input: {stdin: {}}, output: {stdout: {}}, pipeline: {processors: ["+plugin+": {}]}}").run("1\n2\n")
	}
	same(t, "what sql_raw made", run("sql_raw"), run("test_join")...)
}
