// Package luhn adds the processor luhn, which fails a message whose card number has a wrong check digit.
package luhn

import (
	"context"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
)

func init() {
	spec := service.NewConfigSpec().Field(service.NewInterpolatedStringField("number"))
	err := service.RegisterProcessor("luhn", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.Processor, error) {
		number, err := conf.FieldInterpolatedString("number")
		return processor{number}, err
	})
	if err != nil {
		panic(err)
	}
}

type processor struct{ number *service.InterpolatedString }

func (p processor) Process(_ context.Context, msg *service.Message) (service.MessageBatch, error) {
	number, err := p.number.TryString(msg)
	if err == nil && !valid(number) {
		err = errors.New("not a card number")
	}
	return service.MessageBatch{msg}, err
}

func (processor) Close(context.Context) error { return nil }

func valid(number string) bool {
	sum := 0
	for i := range len(number) {
		digit := int(number[len(number)-1-i] - '0')
		if digit > 9 {
			return false
		}
		digit <<= i % 2
		sum += digit/10 + digit%10
	}
	return number != "" && sum%10 == 0
}
