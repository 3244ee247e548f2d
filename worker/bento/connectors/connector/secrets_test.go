package connector

import (
	"errors"
	"flag"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"pgregory.net/rapid"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

func TestAPasswordIsHiddenWhereverTheConfigHasIt(t *testing.T) {
	spec := service.NewConfigSpec().Fields(service.NewStringField("dsn"), service.NewAnyField("sasl").Optional())
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`Z[A-Z@:/?#%=]{2,8}Z`).Draw(t, "password")
		config := rapid.SampledFrom([]string{
			fmt.Sprintf("dsn: 'postgres://u:%s@h/db'", password), fmt.Sprintf("dsn: 'redis://%s@h,redis://u:%s@g'", url.UserPassword("", password), "OTHER"),
			fmt.Sprintf("dsn: 'u:%s@tcp(h)/db'", password), fmt.Sprintf("dsn: 'host=h password=%s user=u'", password),
			fmt.Sprintf("{dsn: h, sasl: [{password: '%s'}]}", password),
		}).Draw(t, "config")
		conf, err := spec.ParseYAML(config, nil)
		if err != nil {
			t.Fatal(err)
		}
		dsn, _ := conf.FieldString("dsn")
		hidden := secretsIn(conf).hide(Outage(errors.New("cannot use " + dsn + " with " + password)))
		if strings.Contains(hidden.Error(), "Z") || !strings.HasPrefix(hidden.Error(), "cannot use ") || !IsOutage(hidden) {
			t.Fatalf("it says %q", hidden)
		}
	})
}
