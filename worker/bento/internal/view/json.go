package view

import (
	"bytes"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/fastjson"
)

// Parse does for a message what the engine would on its first look at the document, only quicker, and reports
// whether it did. It leaves to the engine what is out of the ordinary.
func (v *View) Parse(msg *service.Message) bool { return v.ParseWith(msg, nil) }

// ParseWith is Parse with objects that spares lends.
func (v *View) ParseWith(msg *service.Message, spares *fastjson.Spares) bool {
	return ParseOnly(msg, v.seesField, spares)
}

func (v *View) seesField(key string) bool { return v.SeesAllFields || v.Sight.SeesField(key) }

// ParseOnly is ParseWith where nothing will look into the fields that are not needed.
func ParseOnly(msg *service.Message, needed func(field string) bool, spares *fastjson.Spares) bool {
	body, value := benthos.Forms(msg)
	if *value != nil || !benthos.KeepsDigits {
		return false
	}
	*value = spares.Decode(*body, needed)
	return *value != nil
}

// Forget takes Parse back, for a message that still has its bytes and has not failed.
func Forget(msg *service.Message) {
	if body, value := benthos.Forms(msg); len(*body) > 0 && msg.GetError() == nil {
		*value = nil
	}
}

// Encode does the same for the first look at the bytes. It uses *scratch, and keeps none of it.
func Encode(msg *service.Message, scratch *[]byte) {
	body, value := benthos.Forms(msg)
	if len(*body) > 0 || *value == nil {
		return
	}
	if text, ok := fastjson.Append((*scratch)[:0], *value); ok {
		*body, *scratch = bytes.Clone(text), text
	}
}

// Weight returns roughly how many bytes a message's body takes, and encodes nothing to find out.
func Weight(msg *service.Message) int {
	body, value := benthos.Forms(msg)
	if len(*body) > 0 {
		return len(*body)
	}
	return weightOf(*value)
}

func weightOf(value any) (weight int) {
	switch v := value.(type) {
	case string:
		weight = len(v)
	case []byte:
		weight = len(v)
	case []any:
		for _, element := range v {
			weight += weightOf(element)
		}
	case map[string]any:
		for _, element := range v {
			weight += weightOf(element)
		}
	}
	return weight + 16
}
