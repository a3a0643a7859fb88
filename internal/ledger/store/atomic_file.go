package store

import (
	"errors"
	"os"
	"path/filepath"
)

// createFile atomically writes data to path with mode 0600, and fails if path exists.
func createFile(path string, data []byte) error {
	return writeFileAtomically(path, data, os.Link)
}

func writeFileAtomically(path string, data []byte, install func(from, to string) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return install(file.Name(), path)
}
