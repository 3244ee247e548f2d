package sql

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"
)

var kinds = map[string]kind{
	"SELECT 1;\n": reading, " /* a */ -- b\n select*from t": reading, "Insert into t values (1)": writing, "with a as (select 1) delete from t": writing,
	"call p(?)": solitary, "create table t (a int)": solitary, "insert into t values (1); commit": solitary, "/*! drop table t */ select": solitary,
	"": solitary, "/* select": solitary, "selected": solitary,
}

func TestOnlyKnownStatementsGoTogether(t *testing.T) {
	for text, want := range kinds {
		if got := statementOf(text).kind; got != want {
			t.Errorf("%q is of kind %d, want %d", text, got, want)
		}
	}
}

func TestAnOutputsSelectIsAWriteUnlessItNotifies(t *testing.T) {
	for text, want := range map[string]kind{"select put($1)": writing, "select PG_NOTIFY('a', $1)": reading, "call put($1)": solitary} {
		if got := statementOf(text).asWrite().kind; got != want {
			t.Errorf("%q is of kind %d, want %d", text, got, want)
		}
	}
}

var widenings = map[string]string{
	"INSERT INTO t (a,b) VALUES (?,?)":                                 "INSERT INTO t (a,b) VALUES (?,?),(?,?)",
	"/* x */ replace into `d`.t values( ? ) ;\n":                       "/* x */ replace into `d`.t values( ? ),( ? )",
	"insert into t(a) values (?) on duplicate key update n = n+1;":     "insert into t(a) values (?),(?) on duplicate key update n = n+1",
	"insert into t(a) values (?) on duplicate key update n = ?":        "",
	"insert into t values (?, (select max(a) from u))":                 "",
	"insert into t values (?),(?)":                                     "",
	"insert into t values (?) returning a":                             "",
	"insert into t values (?) on duplicate key update a=1 returning a": "",
	"insert into t select ?":                                           "",
}

func TestOnlyAPlainInsertIsWidened(t *testing.T) {
	for text, want := range widenings {
		got := ""
		if insert := plainInsertIn(text); insert != nil {
			got = insert.widened(2)
		}
		if got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestQuestionMarksAreNumbered(t *testing.T) {
	if got, want := (postgres{}).placeholders("a = ? and b ?? 'c' and d ??? and e = ?"), "a = $1 and b ? 'c' and d ?$2 and e = $3"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzTexts(f *testing.F) {
	for text := range kinds {
		f.Add(text)
	}
	for text := range widenings {
		f.Add(text)
	}
	f.Add(`a\\\001\x`)
	f.Add("2024-01-02 24:00:00+05:30")
	f.Fuzz(func(t *testing.T, text string) {
		statementOf(postgres{}.placeholders(text))
		if insert := plainInsertIn(text); insert != nil && !strings.HasPrefix(text, insert.widened(1)) {
			t.Errorf("%q became %q", text, insert.widened(1))
		}
		for _, oid := range []uint32{byteaOID, float8OID, int8OID, dateOID, timeOID, timetzOID, timestampOID, timestamptzOID} {
			if written := appendJSON(nil, postgresValue(oid, []byte(text))); !json.Valid(written) {
				t.Errorf("%q of type %d became %q", text, oid, written)
			}
		}
	})
}

func TestARowIsWrittenAsTheEngineWritesIt(t *testing.T) {
	value := rapid.OneOf(rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Int64().AsAny(), rapid.Float64().AsAny(), rapid.Float32().AsAny(),
		rapid.String().AsAny(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) any { return string(b) }),
		rapid.Map(rapid.Int64(), func(n int64) any { return time.Unix(0, n).In(time.FixedZone("", int(n%12)*1800)) }))
	rapid.Check(t, func(t *rapid.T) {
		columns := rapid.SliceOf(rapid.StringMatching(`[ab<"é]{0,2}`)).Draw(t, "columns")
		values := rapid.SliceOfN(value, len(columns), len(columns)).Draw(t, "values")
		object := map[string]any{}
		for i, name := range columns {
			object[name] = values[i]
		}
		msg := service.NewMessage(nil)
		msg.SetStructured(object)
		want, _ := msg.AsBytes()
		if got := encoderOf(columns).append(nil, values); string(got) != string(want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestPostgresNamesAreReadAsBentoReadsThem(t *testing.T) {
	for _, name := range []string{"PGHOST", "PGPORT", "PGSSLMODE", "PGUSER", "PGPASSWORD", "PGDATABASE", "PGAPPNAME"} {
		t.Setenv(name, "")
	}
	for dsn, want := range map[string]string{
		"postgres://u:p@h/d": `u "p" h:5432 d tls=true ""`,
		"postgresql://u:a@b%27%5C@[::1]:7/d?sslmode=disable":                   `u "a@b'\\" ::1:7 d tls=false ""`,
		"postgres:///d?host=/run/pg&user=u&password=a+b":                       `u "a b" /run/pg:5432 d tls=false ""`,
		"user=u password='a b' dbname=d":                                       `u "a b" localhost:5432 d tls=true ""`,
		"user=u password=p host=h dbname=d sslmode = disable":                  `u "p" h:5432 d tls=false ""`,
		"postgres://u:p@h/d?binary_parameters=yes&fallback_application_name=a": `u "p" h:5432 d tls=true "a"`,
	} {
		server, err := postgresAt(dsn)
		if err != nil {
			t.Fatalf("%s: %v", dsn, err)
		}
		c := server.(postgres).config
		got := fmt.Sprintf("%s %q %s:%d %s tls=%v %q", c.User, c.Password, c.Host, c.Port, c.Database, c.TLSConfig != nil, c.RuntimeParams["application_name"])
		if got != want || len(c.Fallbacks) > 0 || c.RuntimeParams["binary_parameters"] != "" {
			t.Errorf("%s is %s with %v, want %s", dsn, got, c.RuntimeParams, want)
		}
	}
}

func TestANameThatIsWrongIsNotQuoted(t *testing.T) {
	for dsn, driver := range map[string]string{
		"postgres://u:SEC/RET@h/d": "postgres", "postgres://u:SECRET%@h/d": "postgres", "password=SECRET port=x": "postgres",
		"password='SECRET": "postgres", "sslinline=true sslkey=SECRET": "postgres", "u:SECRET@tcp(h)": "mysql", "u:SECRET@h/d": "mysql",
		"password=a SECRET": "postgres", "password=a SECRET host=h": "postgres", "u:SECRET/d": "mysql", "u:SECRETtcp(h)/d": "mysql",
	} {
		if _, err := serverAt(driver, dsn); err == nil || strings.Contains(err.Error(), "SEC") {
			t.Errorf("%s gave %v", dsn, err)
		}
	}
}
