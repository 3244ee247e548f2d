package protobuf

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// compile returns the types of the .proto files at or beneath paths, and of all that they import.
func compile(paths []string) (*dynamicpb.Types, error) {
	var roots, names []string
	for _, path := range paths {
		root, found, err := protoFiles(path)
		if err != nil {
			return nil, fmt.Errorf("import_paths: %w", err)
		}
		roots, names = append(roots, root), append(names, found...)
	}
	slices.Sort(names)
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: roots})}
	files, err := compiler.Compile(context.Background(), slices.Compact(names)...)
	if err != nil {
		return nil, fmt.Errorf("import_paths: %w", err)
	}
	registry := &protoregistry.Files{}
	for _, file := range files {
		if err := register(registry, file); err != nil {
			return nil, err
		}
	}
	return dynamicpb.NewTypes(registry), nil
}

// protoFiles returns the folder that imports start at, and the files' names from there.
func protoFiles(path string) (root string, names []string, _ error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return filepath.Dir(path), []string{filepath.Base(path)}, err
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && strings.HasPrefix(entry.Name(), ".."):
			return fs.SkipDir // A mounted ConfigMap keeps a second copy of each file in there.
		case !entry.IsDir() && filepath.Ext(name) == ".proto":
			names = append(names, name)
		}
		return nil
	})
	return path, names, err
}

func register(registry *protoregistry.Files, file protoreflect.FileDescriptor) error {
	if _, err := registry.FindFileByPath(file.Path()); err == nil {
		return nil
	}
	for i := range file.Imports().Len() {
		if err := register(registry, file.Imports().Get(i).FileDescriptor); err != nil {
			return err
		}
	}
	return registry.RegisterFile(file)
}
