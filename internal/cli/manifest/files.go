package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// MaxFileSize bounds one file. The API server accepts 3 MiB for one object.
const MaxFileSize = 64 << 20

// volumeDataLink is the link through which the kubelet swaps all files of a mounted volume at once.
const volumeDataLink = "..data"

// File is the text of one file, in UTF-8.
type File struct {
	Name string
	Data []byte
}

// ReadFiles reads files, and recursively the .yaml, .yml and .json files in directories, each only once
// even if several symlinks lead to it. In directories it skips hidden names and node_modules.
func ReadFiles(paths []string, stdin io.Reader) ([]File, error) { return NewFileLoader(paths, stdin)() }

// NewFileLoader returns a function that is equivalent to ReadFiles. It reads stdin only once, and caches it.
func NewFileLoader(paths []string, stdin io.Reader) func() ([]File, error) {
	readStdin := sync.OnceValues(func() (File, error) { return readFile("stdin", stdin) })
	return func() ([]File, error) {
		r := fileReader{visited: map[string]bool{}}
		for _, path := range paths {
			var err error
			switch {
			case path != Stdin:
				err = r.readPath(path, path)
			case r.markVisited(Stdin):
				err = r.addFile(readStdin())
			}
			if err != nil {
				return nil, err
			}
		}
		return r.files, nil
	}
}

// NewTextReader decodes a file as kubectl does: UTF-8, unless a byte-order mark says UTF-16.
func NewTextReader(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}

type fileReader struct {
	visited map[string]bool
	files   []File
}

func (r *fileReader) markVisited(canonicalPath string) bool {
	first := !r.visited[canonicalPath]
	r.visited[canonicalPath] = true
	return first
}

// readPath reads the file or directory at path. name is the path to show in messages.
func (r *fileReader) readPath(name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !r.markVisited(canonicalizePath(path)) {
		return nil
	}
	if info.IsDir() {
		return r.readDirectory(name, path)
	}
	return r.addFile(readFile(name, file))
}

func canonicalizePath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	// A pipe such as /dev/fd/63 opens, but resolves to nothing.
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func (r *fileReader) readDirectory(name, path string) error {
	// Resolving the symlink only once keeps a concurrent swap from mixing the files of two versions.
	version, err := filepath.EvalSymlinks(filepath.Join(path, volumeDataLink))
	if err == nil {
		err = r.readPath(name, version)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		child := filepath.Join(path, entry.Name())
		if !shouldReadPath(child, version != "") {
			continue
		}
		if err := r.readPath(filepath.Join(name, entry.Name()), child); err != nil {
			return err
		}
	}
	if version != "" {
		// The kubelet empties the old version after a swap, so files may have been missed.
		if currentVersion, _ := filepath.EvalSymlinks(filepath.Join(path, volumeDataLink)); currentVersion != version {
			return fmt.Errorf("%s changed while it was being read", name)
		}
	}
	return nil
}

func shouldReadPath(path string, inVolume bool) bool {
	base := filepath.Base(path)
	if strings.HasPrefix(base, ".") || base == "node_modules" {
		return false
	}
	if target, _ := os.Readlink(path); inVolume && strings.HasPrefix(target, volumeDataLink+"/") {
		return false
	}
	if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(base))) {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (r *fileReader) addFile(file File, err error) error {
	r.files = append(r.files, file)
	return err
}

func readFile(name string, file io.Reader) (File, error) {
	data, err := io.ReadAll(io.LimitReader(NewTextReader(file), MaxFileSize+1))
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", name, err)
	}
	if len(data) > MaxFileSize {
		return File{}, fmt.Errorf("%s is larger than %d MiB; split it", name, MaxFileSize>>20)
	}
	return File{Name: name, Data: data}, nil
}
