package benthos

import (
	"reflect"
	"unsafe"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

// wrapped returns the one field of a plugin's view of the engine's query or context.
func wrapped(view any) reflect.Value {
	field := reflect.ValueOf(view).Elem().Field(0)
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

// ExecOn runs a query with value as its this, as map_each does.
func ExecOn(ctx *bloblang.ExecContext, query *bloblang.ExecFunction, value any) (any, error) {
	inner := new(bloblang.ExecContext)
	wrapped(inner).Set(wrapped(ctx).MethodByName("WithValue").Call([]reflect.Value{reflect.ValueOf(&value).Elem()})[0])
	return inner.Exec(query)
}

// WrongType returns the error of a built-in method whose target has given a value of none of the expected types. It names the target.
func WrongType(value any, target *bloblang.ExecFunction, expected ...string) error {
	_, err := bloblang.ValueAsBytes(value)
	if err == nil {
		_, err = bloblang.ArrayMethod(nil)(value)
	}
	fields := reflect.ValueOf(err).Elem()
	fields.FieldByName("From").SetString(wrapped(target).Interface().(interface{ Annotation() string }).Annotation())
	types := fields.FieldByName("Expected")
	types.SetZero()
	for _, name := range expected {
		types.Set(reflect.Append(types, reflect.ValueOf(name).Convert(types.Type().Elem())))
	}
	return err
}
