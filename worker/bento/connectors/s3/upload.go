package s3

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/net/http/httpguts"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	longestKey = 1024
	// longestHeaders is far more than S3 takes. A server may hang up on more, which would look like an outage.
	longestHeaders = 64 << 10
)

// headerFields are the interpolated fields that each become a header.
var headerFields = [...]struct {
	name, usual string
	set         func(*sdk.PutObjectInput, *string)
}{
	{"content_type", "application/octet-stream", func(u *sdk.PutObjectInput, text *string) { u.ContentType = text }},
	{"content_encoding", "", func(u *sdk.PutObjectInput, text *string) { u.ContentEncoding = text }},
	{"cache_control", "", func(u *sdk.PutObjectInput, text *string) { u.CacheControl = text }},
	{"content_disposition", "", func(u *sdk.PutObjectInput, text *string) { u.ContentDisposition = text }},
	{"content_language", "", func(u *sdk.PutObjectInput, text *string) { u.ContentLanguage = text }},
	{"website_redirect_location", "", func(u *sdk.PutObjectInput, text *string) { u.WebsiteRedirectLocation = text }},
	{"storage_class", "STANDARD", func(u *sdk.PutObjectInput, text *string) { u.StorageClass = types.StorageClass(*text) }},
}

func uploadFields() []*service.ConfigField {
	fields := []*service.ConfigField{
		service.NewInterpolatedStringField("path").Default(`${!count("files")}-${!timestamp_unix_nano()}.txt`),
		service.NewInterpolatedStringMapField("tags").Default(map[string]any{}),
		service.NewMetadataExcludeFilterField("metadata"),
		service.NewStringField("kms_key_id").Default(""),
		service.NewStringField("server_side_encryption").Default(""),
		service.NewStringField("checksum_algorithm").Default(""),
	}
	for _, header := range headerFields {
		fields = append(fields, service.NewInterpolatedStringField(header.name).Default(header.usual))
	}
	return fields
}

// An uploadForm says what request a message becomes.
type uploadForm struct {
	path     *service.InterpolatedString
	headers  [len(headerFields)]*service.InterpolatedString
	tags     map[string]*service.InterpolatedString
	metadata *service.MetadataExcludeFilter
	// blank has what is the same for all.
	blank sdk.PutObjectInput
}

func uploadFormOf(f *connector.Fields) uploadForm {
	form := uploadForm{
		path:     connector.Get(f, f.FieldInterpolatedString, "path"),
		tags:     connector.Get(f, f.FieldInterpolatedStringMap, "tags"),
		metadata: connector.Get(f, f.FieldMetadataExcludeFilter, "metadata"),
		blank: sdk.PutObjectInput{
			SSEKMSKeyId:          unlessEmpty(connector.Get(f, f.FieldString, "kms_key_id")),
			ServerSideEncryption: types.ServerSideEncryption(connector.Get(f, f.FieldString, "server_side_encryption")),
			ChecksumAlgorithm:    types.ChecksumAlgorithm(strings.ToUpper(connector.Get(f, f.FieldString, "checksum_algorithm"))),
		},
	}
	for i, header := range headerFields {
		form.headers[i] = connector.Get(f, f.FieldInterpolatedString, header.name)
	}
	if form.blank.SSEKMSKeyId != nil && form.blank.ServerSideEncryption == "" {
		form.blank.ServerSideEncryption = types.ServerSideEncryptionAwsKms
	}
	switch form.blank.ChecksumAlgorithm {
	case "", types.ChecksumAlgorithmCrc32, types.ChecksumAlgorithmCrc32c, types.ChecksumAlgorithmSha1, types.ChecksumAlgorithmSha256:
	default:
		f.Err = errors.Join(f.Err, hint.New(fmt.Sprintf("unknown checksum_algorithm %q", form.blank.ChecksumAlgorithm), "use CRC32, CRC32C, SHA1 or SHA256"))
	}
	return form
}

// A textOf gives a field's text for each message of one batch.
type textOf func(index int) (string, error)

func interpolate(batch service.MessageBatch, field *service.InterpolatedString) textOf {
	if text, ok := field.Static(); ok {
		return func(int) (string, error) { return text, nil }
	}
	return batch.InterpolationExecutor(field).TryString
}

// over returns what makes the request, less its bucket, for each message of a batch.
func (form *uploadForm) over(batch service.MessageBatch) func(index int) (*sdk.PutObjectInput, error) {
	path, tags := interpolate(batch, form.path), make(map[string]textOf, len(form.tags))
	for name, field := range form.tags {
		tags[name] = interpolate(batch, field)
	}
	var headers [len(headerFields)]textOf
	for i, field := range form.headers {
		headers[i] = interpolate(batch, field)
	}
	return func(index int) (*sdk.PutObjectInput, error) {
		body, _ := batch[index].AsBytes() // It has no errors.
		d := draft{upload: form.blank}
		d.upload.Body = bytes.NewReader(body)
		d.setKey(path(index))
		for i, header := range headerFields {
			if text := d.header(header.name, headers[i], index); text != "" {
				header.set(&d.upload, &text)
			}
		}
		d.setTags(tags, index)
		_ = form.metadata.Walk(batch[index], d.addMetadata) // It keeps its errors.
		if d.size > longestHeaders {
			d.fail("metadata and tags", fmt.Errorf("they come to more than %d bytes", longestHeaders))
		}
		return &d.upload, d.err
	}
}

// A draft is a request in the making. It refuses what HTTP cannot carry, which the client would report as it does a broken connection.
type draft struct {
	upload sdk.PutObjectInput
	size   int
	err    error
}

func (d *draft) fail(field string, err error) {
	if err != nil && d.err == nil {
		d.err = fmt.Errorf("%s: %w", field, err)
	}
}

func (d *draft) setKey(key string, err error) {
	if err == nil && (key == "" || len(key) > longestKey) {
		err = fmt.Errorf("it has %d bytes, and a key has 1 to %d", len(key), longestKey)
	}
	d.fail("path", err)
	d.upload.Key = &key
}

func (d *draft) header(field string, text textOf, index int) string {
	value, err := text(index)
	if err == nil && !httpguts.ValidHeaderFieldValue(value) {
		err = errors.New("a header cannot hold a control character")
	}
	d.fail(field, err)
	d.size += len(value)
	return value
}

func (d *draft) setTags(tags map[string]textOf, index int) {
	query := url.Values{}
	for name, text := range tags {
		value, err := text(index)
		d.fail("tags", err)
		query.Set(name, value)
	}
	encoded := query.Encode()
	d.upload.Tagging, d.size = unlessEmpty(encoded), d.size+len(encoded)
}

func (d *draft) addMetadata(key, value string) error {
	if !httpguts.ValidHeaderFieldName(key) || !httpguts.ValidHeaderFieldValue(value) {
		d.fail("metadata", hint.New(fmt.Sprintf("%.80q or its value cannot be sent as a header", key), "leave it out with metadata.exclude_prefixes"))
	}
	if d.upload.Metadata == nil {
		d.upload.Metadata = map[string]string{}
	}
	d.upload.Metadata[key], d.size = value, d.size+len(key)+len(value)
	return nil
}
