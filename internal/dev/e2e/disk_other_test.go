//go:build !linux

package e2e

import "errors"

func limitFileSize(int, uint64) error { return errors.ErrUnsupported }
