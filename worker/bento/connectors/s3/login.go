package s3

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func credentialsField() *service.ConfigField {
	return service.NewObjectField("credentials",
		service.NewStringField("profile").Default(""),
		service.NewStringField("id").Default(""),
		service.NewStringField("secret").Default("").Secret(),
		service.NewStringField("token").Default("").Secret(),
		service.NewBoolField("from_ec2_role").Default(false),
		service.NewStringField("role").Default(""),
		service.NewStringField("role_external_id").Default(""),
		service.NewStringField("expiry_window").Default(""),
	)
}

// A login is the field credentials. What it leaves open is up to the SDK's chain.
type login struct {
	profile, id, secret, token string
	fromEC2                    bool
	role, externalID           string
	expiryWindow               time.Duration
}

func loginOf(f *connector.Fields) login {
	text := func(name string) string { return connector.Get(f, f.FieldString, "credentials", name) }
	l := login{
		profile: text("profile"), id: text("id"), secret: text("secret"), token: text("token"),
		fromEC2: connector.Get(f, f.FieldBool, "credentials", "from_ec2_role"),
		role:    text("role"), externalID: text("role_external_id"),
	}
	if text("expiry_window") != "" {
		l.expiryWindow = connector.Get(f, f.FieldDuration, "credentials", "expiry_window")
	}
	return l
}

func (l login) renewEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = l.expiryWindow }

func (l login) options() []func(*config.LoadOptions) error {
	options := []func(*config.LoadOptions) error{config.WithSharedConfigProfile(l.profile), config.WithCredentialsCacheOptions(l.renewEarly)}
	if l.id != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(l.id, l.secret, l.token)))
	}
	return options
}

// provider takes the config that options have led to.
func (l login) provider(conf aws.Config) aws.CredentialsProvider {
	if l.fromEC2 {
		machine := ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = imds.NewFromConfig(conf) })
		conf.Credentials = aws.NewCredentialsCache(machine, l.renewEarly)
	}
	if l.role != "" {
		assumed := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(conf), l.role, func(o *stscreds.AssumeRoleOptions) { o.ExternalID = unlessEmpty(l.externalID) })
		conf.Credentials = aws.NewCredentialsCache(assumed, l.renewEarly)
	}
	return aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		found, err := conf.Credentials.Retrieve(ctx)
		return found, loginError(err)
	})
}

// loginError keeps only the text, so that another service's answer is not taken for what S3 says of an object.
func loginError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(*processcreds.ProviderError)): // Its text may have all that the command printed.
		return errors.New("no credentials: the profile's credential_process failed, or printed none")
	}
	return fmt.Errorf("no credentials: %s", err.Error())
}
