//go:build !linux

package stdio

import "io"

func conduitOf(io.Writer) conduit { return nil }
