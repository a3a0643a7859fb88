package egress

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// PinResolverFiles copies hosts and resolv.conf from sourceDirectory to targetDirectory, from which the sidecar mounts
// them. An existing copy is kept: before a second run, the agent may have modified the original.
func PinResolverFiles(sourceDirectory, targetDirectory string) error {
	for _, name := range []string{"hosts", "resolv.conf"} {
		target := filepath.Join(targetDirectory, name)
		if _, err := os.Stat(target); !errors.Is(err, fs.ErrNotExist) {
			if err != nil {
				return err
			}
			continue
		}
		content, err := os.ReadFile(filepath.Join(sourceDirectory, name))
		if err != nil {
			return err
		}
		temporary := target + ".new"
		if err := os.WriteFile(temporary, content, 0o644); err != nil { //nolint:gosec // The sidecar is another user.
			return err
		}
		if err := os.Rename(temporary, target); err != nil {
			return err
		}
	}
	return nil
}
