package s3

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func outputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().Summary("Stores each message as an object in an S3 bucket.").Fields(bucketFields()...).Fields(uploadFields()...).Fields(
		service.NewDurationField("timeout").Default("5s"),
		service.NewOutputMaxInFlightField(),
		service.NewBatchPolicyField("batching"),
	)
}

type writer struct {
	bucket  *bucket
	form    uploadForm
	timeout time.Duration
	// slots has an element for each upload that is under way.
	slots chan struct{}
}

func newWriter(conf *service.ParsedConfig, _ *connector.Host) (connector.Writer, error) {
	f := &connector.Fields{ParsedConfig: conf}
	w := &writer{
		bucket: bucketOf(f), form: uploadFormOf(f), timeout: connector.Get(f, f.FieldDuration, "timeout"),
		slots: make(chan struct{}, max(1, connector.Get(f, f.FieldInt, "max_in_flight"))),
	}
	if f.Err == nil && w.timeout <= 0 {
		return nil, errors.New("the timeout leaves no time for an upload")
	}
	return w, f.Err
}

// Ping lists, because the answer to a HEAD does not tell a wrong password from a login that may only write.
func (w *writer) Ping(ctx context.Context) error {
	_, err := call(ctx, w.bucket, answerTime, (*sdk.Client).ListObjectsV2,
		&sdk.ListObjectsV2Input{Bucket: &w.bucket.name, Prefix: aws.String("gearbox-ping/"), MaxKeys: aws.Int32(1)})
	if codeOf(err) == "AccessDenied" {
		return nil
	}
	return err
}

func (w *writer) Write(ctx context.Context, batch service.MessageBatch) []error {
	uploads, keys, errs := make([]*sdk.PutObjectInput, len(batch)), make([]string, len(batch)), make([]error, len(batch))
	fill := w.form.over(batch)
	for i := range batch {
		upload, err := fill(i)
		if err == nil {
			upload.Bucket, uploads[i], keys[i] = &w.bucket.name, upload, *upload.Key
		}
		errs[i] = connector.Final(err)
	}
	return inKeyOrder(keys, errs, w.slots, func(i int) error { return w.put(ctx, uploads[i]) })
}

func (w *writer) put(ctx context.Context, upload *sdk.PutObjectInput) error {
	_, err := call(ctx, w.bucket, w.timeout, (*sdk.Client).PutObject, upload)
	// A signature may be the object's fault too: servers differ on how odd white space in a header is signed.
	if err == nil || (connector.IsOutage(err) && codeOf(err) != "SignatureDoesNotMatch") {
		return err
	}
	// A refusal is the object's only if the server takes other requests. A wrong endpoint or a proxy may answer 400 to all.
	refusal := errors.New(err.Error())
	if w.Ping(ctx) != nil {
		return connector.Outage(refusal)
	}
	return connector.Final(refusal)
}

func (*writer) Close(context.Context) error { return nil }
