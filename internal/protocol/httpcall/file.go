package httpcall

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/memory"
)

// FileSchema is the JSON Schema of the argument that describes a file.
const FileSchema = `{"type":"object","properties":{"name":{"type":"string"},"type":{"type":"string"},` +
	`"size":{"type":"integer"},"sha256":{"type":"string"}}}`

// MaxUploadBytes is the default limit on the total size of one request's files.
const MaxUploadBytes = 2 << 30

// ErrStorage is wrapped by the error for a file that cannot be stored at present.
var ErrStorage = errors.New("the upload cannot be stored")

// FileStore keeps uploaded files on disk between their arrival and the decision. So the policy can read each file's
// size and digest, and the fields that follow it, before the server receives anything.
type FileStore struct {
	// Directory is that of os.TempDir if it is empty.
	Directory string
	// MaxBytes bounds the files of one request. All requests together can store twice as much.
	MaxBytes  int64
	usedBytes atomic.Int64
}

// fileSet is the files of one request, stored consecutively in one unlinked temporary file.
type fileSet struct {
	store   *FileStore
	storage *os.File
	size    int64
	files   []storedFile
}

type storedFile struct {
	parameter *parameter
	// name is nil if the caller gave none.
	name         *string
	contentType  string
	offset, size int64
}

func (s *FileStore) newFileSet() (*fileSet, error) {
	storage, err := os.CreateTemp(s.Directory, "upload-")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStorage, err)
	}
	// Without a name, the file cannot be changed after it is checked, and cannot outlive the process.
	_ = os.Remove(storage.Name()) // Windows can remove it only in close.
	return &fileSet{store: s, storage: storage}, nil
}

func (s *FileStore) newTooLargeError() error {
	return fmt.Errorf("%w: the files exceed %d MiB", memory.ErrTooLarge, s.MaxBytes>>20)
}

// Write appends to the storage, within the store's limits.
func (f *fileSet) Write(data []byte) (int, error) {
	f.size += int64(len(data))
	usedBytes := f.store.usedBytes.Add(int64(len(data)))
	if f.size > f.store.MaxBytes {
		return 0, f.store.newTooLargeError()
	}
	if usedBytes > 2*f.store.MaxBytes {
		return 0, fmt.Errorf("%w: the uploads in progress exceed %d MiB", ErrStorage, 2*f.store.MaxBytes>>20)
	}
	n, err := f.storage.Write(data)
	if err != nil {
		return n, fmt.Errorf("%w: %w", ErrStorage, err)
	}
	return n, nil
}

// addFile stores content, and returns the argument that describes it.
func (f *fileSet) addFile(file storedFile, content io.Reader) (map[string]any, error) {
	mediaType, parameters, err := policy.ParseMediaRange(cmp.Or(file.contentType, typeBinary))
	// The server receives the type as it was parsed, so that it cannot read another one than was checked.
	file.contentType = mime.FormatMediaType(mediaType, parameters)
	if err != nil || file.contentType == "" || strings.Contains(mediaType, "*") {
		return nil, errors.New("the file's Content-Type is not one media type")
	}
	hash := sha256.New()
	file.offset = f.size
	if file.size, err = io.Copy(io.MultiWriter(f, hash), content); err != nil {
		return nil, err
	}
	f.files = append(f.files, file)
	argument := map[string]any{
		"type":   mediaType,
		"size":   json.Number(strconv.FormatInt(file.size, 10)),
		"sha256": hex.EncodeToString(hash.Sum(nil)),
	}
	if file.name != nil {
		argument["name"] = *file.name
	}
	if _, text, hasParameters := strings.Cut(file.contentType, "; "); hasParameters {
		argument["typeParameters"] = text
	}
	return argument, nil
}

func (f *fileSet) openFile(file storedFile) io.Reader {
	return io.NewSectionReader(f.storage, file.offset, file.size)
}

func (f *fileSet) close() {
	_ = f.storage.Close() // Nothing is read from it again.
	_ = os.Remove(f.storage.Name())
	f.store.usedBytes.Add(-f.size)
}
