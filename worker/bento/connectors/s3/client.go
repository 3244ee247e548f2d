// Package s3 is the aws_s3 input and output.
package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// answerTime is how long a request is given at first.
const answerTime = 5 * time.Second

func bucketFields() []*service.ConfigField {
	return []*service.ConfigField{
		service.NewStringField("bucket"),
		service.NewStringField("region").Default(""),
		service.NewStringField("endpoint").Default(""),
		service.NewBoolField("force_path_style_urls").Default(false),
		credentialsField(),
	}
}

// A bucket is a name, and the way to its server.
type bucket struct {
	name, region, endpoint string
	pathStyle              bool
	login                  login

	mu   sync.Mutex
	made *sdk.Client
}

func bucketOf(f *connector.Fields) *bucket {
	b := &bucket{
		name:      connector.Get(f, f.FieldString, "bucket"),
		region:    connector.Get(f, f.FieldString, "region"),
		endpoint:  connector.Get(f, f.FieldString, "endpoint"),
		pathStyle: connector.Get(f, f.FieldBool, "force_path_style_urls"),
		login:     loginOf(f),
	}
	if b.name == "" {
		f.Err = errors.Join(f.Err, errors.New("the bucket has no name"))
	}
	if b.endpoint != "" && !isWebAddress(b.endpoint) {
		f.Err = errors.Join(f.Err, hint.New(fmt.Sprintf("the endpoint %q is no URL", b.endpoint), "write it as in https://host:9000"))
	}
	return b
}

func isWebAddress(text string) bool {
	address, err := url.Parse(text)
	return err == nil && address.Host != "" && (address.Scheme == "http" || address.Scheme == "https")
}

// client makes one when it is first needed, since that reads the SDK's files. Its errors are outages.
func (b *bucket) client(ctx context.Context) (*sdk.Client, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.made != nil {
		return b.made, nil
	}
	conf, err := config.LoadDefaultConfig(ctx, append(b.login.options(),
		config.WithRegion(b.region), config.WithBaseEndpoint(b.endpoint), config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(keepConnections)))...)
	if err != nil {
		return nil, connector.Outage(err)
	}
	if conf.Region == "" {
		return nil, connector.Outage(hint.New("no region is set", "set the field region, or AWS_REGION"))
	}
	conf.Credentials = b.login.provider(conf)
	b.made = sdk.NewFromConfig(conf, func(o *sdk.Options) {
		o.UsePathStyle, o.Retryer = b.pathStyle, retry.NewStandard(retryBriefly)
		// Many servers other than Amazon's refuse the checksums that the SDK would add unasked.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		if b.endpoint != "" { // AWS_ENDPOINT_URL_S3 would otherwise come first.
			o.BaseEndpoint = &b.endpoint
		}
	})
	return b.made, nil
}

// keepConnections keeps one for each request that was under way. The SDK would keep ten.
func keepConnections(t *http.Transport) { t.MaxIdleConns, t.MaxIdleConnsPerHost = 1024, 1024 }

// retryBriefly rides out the stray errors that S3 gives in good health, and leaves longer waits to the gear.
func retryBriefly(o *retry.StandardOptions) {
	o.MaxAttempts, o.RateLimiter = 3, ratelimit.None
	o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
		return time.Duration(attempt) * 25 * time.Millisecond, nil
	})
}

// call makes one request, which has so long to be done, and sorts its error.
func call[In, Out any](ctx context.Context, b *bucket, patience time.Duration,
	operation func(*sdk.Client, context.Context, *In, ...func(*sdk.Options)) (*Out, error), in *In,
) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := b.client(ctx)
	if err != nil {
		return nil, err
	}
	out, err := operation(client, ctx, in)
	return out, sorted(err)
}

// unlessEmpty leaves a field out of a request if it has no text.
func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
