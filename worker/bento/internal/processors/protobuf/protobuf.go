// Package protobuf is the protobuf processor, which converts to and from JSON by .proto files.
package protobuf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gearbox-project/gearbox/worker/bento/internal/processors/convert"
)

// Register adds the processor.
func Register(env *service.Environment) error {
	spec := service.NewConfigSpec().Fields(
		service.NewStringEnumField("operator", "to_json", "from_json"),
		service.NewStringField("message"),
		service.NewBoolField("discard_unknown").Default(false),
		service.NewBoolField("use_proto_names").Default(false),
		service.NewBoolField("emit_unpopulated").Default(false),
		service.NewStringListField("import_paths").Default([]any{}),
		service.NewAnyListField("bsr").Default([]any{}),
	)
	return env.RegisterProcessor("protobuf", spec, newProcessor)
}

func newProcessor(conf *service.ParsedConfig, _ *service.Resources) (service.Processor, error) {
	operator, operatorErr := convert.Choice(conf, "operator", "to_json", "from_json")
	name, nameErr := conf.FieldString("message")
	discardUnknown, discardErr := conf.FieldBool("discard_unknown")
	protoNames, namesErr := conf.FieldBool("use_proto_names")
	unpopulated, unpopulatedErr := conf.FieldBool("emit_unpopulated")
	paths, pathsErr := conf.FieldStringList("import_paths")
	registries, registriesErr := conf.FieldAnyList("bsr")
	switch err := errors.Join(operatorErr, nameErr, discardErr, namesErr, unpopulatedErr, pathsErr, registriesErr); {
	case err != nil:
		return nil, err
	case len(registries) > 0:
		return nil, errors.New("only Bento has bsr; name the module's .proto files in import_paths, or give the gear supervise: {engine: /usr/bin/bento}")
	case len(paths) == 0:
		return nil, errors.New("import_paths names no .proto file or folder")
	}
	types, err := compile(paths)
	if err != nil {
		return nil, err
	}
	kind, err := types.FindMessageByName(protoreflect.FullName(name))
	if err != nil {
		return nil, fmt.Errorf("import_paths has no message %q; its name starts with its package", name)
	}
	if operator == "from_json" {
		reading := protojson.UnmarshalOptions{Resolver: types, DiscardUnknown: discardUnknown}
		return converter(kind, "JSON for "+name, reading.Unmarshal, proto.MarshalOptions{Deterministic: true}.Marshal), nil
	}
	writing := protojson.MarshalOptions{Resolver: types, UseProtoNames: protoNames, EmitUnpopulated: unpopulated}
	return converter(kind, name, proto.UnmarshalOptions{Resolver: types}.Unmarshal, func(m proto.Message) ([]byte, error) {
		text, err := writing.Marshal(m)
		if err != nil {
			return nil, err
		}
		// The library's spacing changes from build to build, on purpose.
		compact := bytes.NewBuffer(make([]byte, 0, len(text)))
		err = json.Compact(compact, text)
		return compact.Bytes(), err
	}), nil
}

func converter(kind protoreflect.MessageType, from string, read func([]byte, proto.Message) error, write func(proto.Message) ([]byte, error)) convert.Func {
	return func(msg *service.Message) error {
		body, err := msg.AsBytes()
		if err != nil {
			return err
		}
		value := kind.New().Interface()
		if err := read(body, value); err != nil {
			return fmt.Errorf("cannot read the message as %s: %w", from, err)
		}
		body, err = write(value)
		if err == nil {
			msg.SetBytes(body)
		}
		return err
	}
}
