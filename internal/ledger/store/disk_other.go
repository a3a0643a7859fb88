//go:build !linux

package store

import "errors"

func getDiskSpace(string) (free, total int64, err error) { return 0, 0, errors.ErrUnsupported }
