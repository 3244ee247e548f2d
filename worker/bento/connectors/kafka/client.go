package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// answerTime is how long a question to the cluster may take. It leaves time for a second broker after dialTime.
	answerTime, dialTime = 8 * time.Second, 5 * time.Second
	// doubtTime is how long an answer may take before all brokers are asked whether any is there.
	doubtTime = time.Second
	// metadataPause is the least time between two looks at the cluster's layout, and so how late a new leader is found.
	metadataPause = 250 * time.Millisecond
)

func classicClientFields() []*service.ConfigField {
	return append(clientFields(),
		service.NewStringListField("addresses"),
		service.NewStringField("target_version").Optional(),
		service.NewObjectField("sasl",
			service.NewStringField("mechanism").Default("none"),
			service.NewStringField("user").Default(""),
			service.NewStringField("password").Default("").Secret()))
}

func franzClientFields() []*service.ConfigField {
	return append(clientFields(),
		service.NewStringListField("seed_brokers"),
		service.NewDurationField("metadata_max_age").Default("5m"),
		service.NewObjectListField("sasl",
			service.NewStringField("mechanism"),
			service.NewStringField("username").Default(""),
			service.NewStringField("password").Default("").Secret()).Optional())
}

func clientFields() []*service.ConfigField {
	return []*service.ConfigField{
		service.NewStringField("client_id").Default("bento"),
		service.NewStringField("rack_id").Default(""),
		service.NewTLSToggledField("tls"),
		service.NewBatchPolicyField("batching"),
	}
}

func classicClient(f *connector.Fields) []kgo.Opt {
	return clientOptions(f, listIn(f, "addresses"), login(f, f.Text("sasl", "mechanism"), f.Text("sasl", "user"), f.Text("sasl", "password")))
}

func franzClient(f *connector.Fields) []kgo.Opt {
	var logins []sasl.Mechanism
	for _, conf := range connector.Optional(f, f.FieldObjectList, "sasl") {
		item := &connector.Fields{ParsedConfig: conf}
		logins = append(logins, login(item, item.Text("mechanism"), item.Text("username"), item.Text("password"))...)
		f.Fail(item.Err)
	}
	age := min(max(f.Duration("metadata_max_age"), metadataPause), time.Hour)
	return append(clientOptions(f, listIn(f, "seed_brokers"), logins), kgo.MetadataMaxAge(age))
}

func clientOptions(f *connector.Fields, brokers []string, logins []sasl.Mechanism) []kgo.Opt {
	options := []kgo.Opt{
		kgo.SeedBrokers(brokers...), kgo.ClientID(f.Text("client_id")), kgo.Rack(f.Text("rack_id")), kgo.SASL(logins...),
		kgo.DialTimeout(dialTime), kgo.MetadataMinAge(metadataPause), kgo.DisableClientMetrics(),
		kgo.RetryBackoffFn(func(failures int) time.Duration { return time.Duration(min(1+failures, 10)) * 100 * time.Millisecond }),
	}
	config, enabled, err := f.FieldTLSToggled("tls")
	f.Fail(err)
	if enabled {
		options = append(options, kgo.DialTLSConfig(config))
	}
	return options
}

func login(f *connector.Fields, mechanism, user, password string) []sasl.Mechanism {
	if mechanism == "OAUTHBEARER" || mechanism == "AWS_MSK_IAM" {
		f.Fail(hint.New("the SASL mechanism "+mechanism+" is not built in", "name a bento binary in supervise.engine"))
		return nil
	}
	return choose(f, "sasl.mechanism", mechanism, map[string][]sasl.Mechanism{
		"": nil, "none": nil,
		"PLAIN":         {plain.Auth{User: user, Pass: password}.AsMechanism()},
		"SCRAM-SHA-256": {scram.Auth{User: user, Pass: password}.AsSha256Mechanism()},
		"SCRAM-SHA-512": {scram.Auth{User: user, Pass: password}.AsSha512Mechanism()},
	})
}

// ping returns nil if any broker takes the login and answers.
func ping(ctx context.Context, client *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	switch err := firstAnswer(ctx, client); {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("no broker answers; one hangs up, as it may for a wrong tls or sasl: %w", err)
	case err != nil:
		return fmt.Errorf("no broker answers: %w", err)
	}
	return nil
}

// firstAnswer asks all brokers at once if that takes long. The client asks one after another, and would never get past one that is silent.
func firstAnswer(ctx context.Context, client *kgo.Client) error {
	inTurn := make(chan error, 1)
	go func() { inTurn <- client.Ping(ctx) }()
	answered, doubt := make(chan struct{}, 1), time.After(doubtTime)
	for {
		select {
		case err := <-inTurn:
			return err
		case <-answered:
			return nil
		case <-doubt:
		}
		for _, broker := range append(client.DiscoveredBrokers(), client.SeedBrokers()...) {
			go func() {
				if _, err := broker.Request(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}); err == nil {
					select {
					case answered <- struct{}{}:
					default:
					}
				}
			}()
		}
	}
}

// describe returns what the cluster says of some topics, by name. It creates none.
func describe(ctx context.Context, client *kgo.Client, topics ...string) (map[string]kmsg.MetadataResponseTopic, error) {
	if len(topics) == 0 {
		return nil, nil // The request would ask for all.
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	described := map[string]kmsg.MetadataResponseTopic{}
	for _, topic := range response.Topics {
		if topic.Topic != nil {
			described[*topic.Topic] = topic
		}
	}
	return described, nil
}
