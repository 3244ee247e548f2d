//go:build !linux

package stdio

import "errors"

func peekPipe(int, []byte) (int, error) { return 0, errors.ErrUnsupported }
