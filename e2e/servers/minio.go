package servers

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"
)

// The one login of a MinIO, and its region.
const (
	MinIOID     = "tester"
	MinIOSecret = "open-sesame"
	MinIORegion = "us-east-1"
)

// MinIO is an S3 server, with a client that reads no file and no variable.
type MinIO struct {
	*Process
	Client *s3.Client
}

// StartMinIO needs the program minio.
func StartMinIO() (*MinIO, error) {
	p, err := New()
	if err != nil {
		return nil, err
	}
	m := &MinIO{Process: p}
	m.Client = s3.New(s3.Options{
		BaseEndpoint: aws.String(m.URL()), Region: MinIORegion, UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(MinIOID, MinIOSecret, ""),
		HTTPClient:  &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}},
	})
	p.Command = func() *exec.Cmd {
		cmd := exec.Command("minio", "server", "--quiet", "--address", p.Address, "--console-address", "127.0.0.1:0",
			"--certs-dir", filepath.Join(p.Dir, "certs"), filepath.Join(p.Dir, "data"))
		cmd.Env = []string{
			"HOME=" + p.Dir, "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_ROOT_USER=" + MinIOID, "MINIO_ROOT_PASSWORD=" + MinIOSecret,
		}
		return cmd
	}
	p.Ready = func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_, err := m.Client.ListBuckets(ctx, nil, func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
		return err
	}
	err = p.Start()
	if err != nil {
		p.Close()
	}
	return m, err
}

// URL is its endpoint.
func (m *MinIO) URL() string { return "http://" + m.Address }

// AWSEnv is for a program with an AWS client, which then knows only this endpoint and login, and asks no file or metadata service.
func AWSEnv(endpoint string) []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_PROFILE=", "AWS_DEFAULT_PROFILE=",
		"AWS_WEB_IDENTITY_TOKEN_FILE=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_DEFAULTS_MODE=",
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_ENDPOINT_URL_S3=" + endpoint, "AWS_REGION=" + MinIORegion,
		"AWS_ACCESS_KEY_ID=" + MinIOID, "AWS_SECRET_ACCESS_KEY=" + MinIOSecret, "AWS_SESSION_TOKEN=",
	}
}

// MakeBucket makes an empty one.
func (m *MinIO) MakeBucket(name string) error {
	_, err := m.Client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: &name})
	return err
}

// Put stores objects, by their keys.
func (m *MinIO) Put(bucket string, objects map[string][]byte) error {
	var group errgroup.Group
	group.SetLimit(16)
	for key, body := range objects {
		group.Go(func() error {
			_, err := m.Client.PutObject(context.Background(), &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: bytes.NewReader(body)})
			return err
		})
	}
	return group.Wait()
}

// Keys lists a bucket.
func (m *MinIO) Keys(bucket string) (keys []string, _ error) {
	for pages := s3.NewListObjectsV2Paginator(m.Client, &s3.ListObjectsV2Input{Bucket: &bucket}); pages.HasMorePages(); {
		page, err := pages.NextPage(context.Background())
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys, nil
}

// Get returns one object's body.
func (m *MinIO) Get(bucket, key string) ([]byte, error) {
	object, err := m.Client.GetObject(context.Background(), &s3.GetObjectInput{Bucket: &bucket, Key: &key})
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(object.Body)
	return body, errors.Join(err, object.Body.Close())
}

// Bodies returns those of all the objects in a bucket, in the order of their keys.
func (m *MinIO) Bodies(bucket string) ([][]byte, error) {
	keys, err := m.Keys(bucket)
	bodies := make([][]byte, len(keys))
	var group errgroup.Group
	group.SetLimit(16)
	for i, key := range keys {
		group.Go(func() (err error) {
			bodies[i], err = m.Get(bucket, key)
			return err
		})
	}
	return bodies, errors.Join(err, group.Wait())
}
