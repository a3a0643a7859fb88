package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"toolremit.dev/toolremit/internal/cli/discover"
	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/cli/manifest"
)

// importFile imports the document at path. Its references can read only the files below one directory.
func (o *discoverOptions) importFile(path string, options openapi.Options) (*discover.Catalog, error) {
	document, err := o.readFile(path)
	if err != nil {
		return nil, err
	}
	files := openapi.Files{}
	if path != manifest.Stdin || o.referenceRoot != "" {
		directory, _ := filepath.Abs(cmp.Or(o.referenceRoot, filepath.Dir(path)))
		files.Read = func(name string) ([]byte, error) { return readReferencedFile(directory, name) }
		if path != manifest.Stdin {
			absolutePath, _ := filepath.Abs(path)
			relativePath, _ := filepath.Rel(directory, absolutePath)
			files.DocumentPath = filepath.ToSlash(relativePath)
		}
	}
	discovered, err := discover.Import(document, discover.Options{Options: options, Files: files})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return discovered, nil
}

// readReferencedFile reads the file name below directory. It follows no symbolic link that leaves directory.
func readReferencedFile(directory, name string) ([]byte, error) {
	if !filepath.IsLocal(filepath.FromSlash(name)) {
		return nil, fmt.Errorf("the file is outside %s; --ref-root sets the directory that may be read", directory)
	}
	root, err := os.OpenRoot(directory)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Opening a named pipe would block.
	if info, err := root.Stat(name); err != nil {
		return nil, fmt.Errorf("cannot read the file below %s: %w", directory, errors.Unwrap(err))
	} else if !info.Mode().IsRegular() || info.Size() > manifest.MaxFileSize {
		return nil, fmt.Errorf("the target is not a regular file of at most %d MiB", manifest.MaxFileSize>>20)
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(manifest.NewTextReader(file))
}

func (o *discoverOptions) printOperations(operations []*openapi.Operation, structured bool) error {
	if structured {
		return o.output.write(o.Out, operations)
	}
	rows := newTable(o.Out, "METHOD", "PATH", "TOOL", "TAGS", "STATUS")
	for _, operation := range operations {
		status := strings.Join(append([]string{"imported"}, operation.Notes...), "; ")
		if !operation.Selected {
			status = "not selected"
		} else if operation.Error != "" {
			status = "left out: " + operation.Error
		}
		rows.addRow(operation.Method, operation.Path, operation.Name,
			formatCell(strings.Join(operation.Tags, ",")), status)
	}
	return rows.flush()
}
