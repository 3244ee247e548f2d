package benthos

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"
	"unsafe"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// A message keeps its body as bytes, as a value, or as both once one has been made of the other. The engine's API
// sets one only by dropping the other, so nobody else could do the parsing or encoding for it. These offsets lead to both.
var partAt, dataAt, bytesAt, valueAt = func() (part, data, bytes, value uintptr) {
	field := func(of reflect.Type, name string, kind reflect.Kind) reflect.StructField {
		found, ok := of.FieldByName(name)
		if !ok || found.Type.Kind() != kind {
			panic("the stream engine's message has no field " + name)
		}
		return found
	}
	partField := field(reflect.TypeFor[service.Message](), "part", reflect.Pointer)
	dataField := field(partField.Type.Elem(), "data", reflect.Pointer)
	fields := dataField.Type.Elem()
	return partField.Offset, dataField.Offset, field(fields, "rawBytes", reflect.Slice).Offset, field(fields, "structured", reflect.Interface).Offset
}()

// Forms returns the places where msg keeps its bytes and its value. Either may be nil, and may then
// be given what the engine would make of the other.
func Forms(msg *service.Message) (bytes *[]byte, value *any) {
	part := *(*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(msg), partAt))
	data := *(*unsafe.Pointer)(unsafe.Add(part, dataAt))
	return (*[]byte)(unsafe.Add(data, bytesAt)), (*any)(unsafe.Add(data, valueAt))
}

// OnlyStructured returns msg's value if it has not been serialised yet.
func OnlyStructured(msg *service.Message) (any, bool) {
	if bytes, value := Forms(msg); len(*bytes) == 0 && *value != nil {
		return *value, true
	}
	return nil, false
}

// Structured returns msg's value if it has one without being parsed.
func Structured(msg *service.Message) (any, bool) {
	_, value := Forms(msg)
	return *value, *value != nil
}

// KeepsDigits is whether the engine reads a number as its text. An environment variable can turn that off.
var KeepsDigits = func() bool {
	number, _ := service.NewMessage([]byte("1")).AsStructured()
	return number == json.Number("1")
}()

// keySpy learns under which key a context is asked for a value.
type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

var responseKey = sync.OnceValue(func() any {
	spy := &keySpy{Context: context.Background()}
	_ = service.NewMessage(nil).WithContext(spy).AddSyncResponse() // It finds nobody to respond to.
	return spy.key
})

// TakesResponse reports whether msg came from a caller to whom a sync_response would go.
func TakesResponse(msg *service.Message) bool { return msg.Context().Value(responseKey()) != nil }
