// Package spool stores frames on disk until the ledger acknowledges them. Appended frames survive a process crash.
// They are not synced, so a power failure can lose the latest ones, which the ledger detects as a gap.
package spool

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const (
	formatVersion = 1
	// nameFormat gives a segment its version, its spool, the number of its first frame and the boot that
	// wrote it. With nothing else to store, a spool opens on a full disk.
	nameFormat  = "v%d-%26s-%016x-%08x.spool"
	segmentSize = 4 << 20
	// lostFrameGap is added to nextFrame, so that the number of a sent and then lost frame is not reused.
	lostFrameGap = 1 << 32
)

// ErrFull is returned by Append when the spool is at its size limit.
var ErrFull = errors.New("the audit spool is full")

// Spool is a queue of numbered frames in a directory. Any number of goroutines may append, and one may read.
type Spool struct {
	dir, id string
	boot    uint32
	limit   int64

	mu       sync.Mutex
	segments []*segment
	// file is the last segment's, while that can be appended to.
	file *os.File
	// nextFrame is the number of the next appended frame, and backlogBytes counts the unacknowledged bytes.
	nextFrame, backlogBytes int64
	// writeFailed is true if the last write failed, so the disk may need the space of acknowledged frames.
	writeFailed, sealed bool
	// pendingWrite is the write that appenders can still join.
	pendingWrite *groupWrite
}

type segment struct {
	path string
	// The frame at offset acknowledgedBytes has the number first.
	first, acknowledgedBytes, size int64
}

// Batch is a sequence of consecutive frames.
type Batch struct {
	First, Count int64
	Data         []byte
	// corruptBytes is the size of the corrupt data that follows Data.
	corruptBytes int64
}

// Open opens or creates the spool in dir. Append returns ErrFull once limit bytes are unacknowledged.
func Open(dir string, limit int64) (*Spool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	// Where there is no such file, a reboot is not detected.
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	s := &Spool{dir: dir, id: rand.Text(), boot: crc32.ChecksumIEEE(bootID), limit: limit}
	var lastBoot uint32
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".spool" {
			continue
		}
		seg := &segment{path: filepath.Join(dir, entry.Name())}
		fileVersion := 0
		_, err := fmt.Sscanf(entry.Name(), nameFormat, &fileVersion, &s.id, &seg.first, &lastBoot)
		if err != nil || fileVersion != formatVersion {
			return nil, fmt.Errorf("%s is not a spool of version %d: send it with the release that wrote it", seg.path,
				formatVersion)
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		seg.size = info.Size()
		s.segments = append(s.segments, seg)
		s.backlogBytes += seg.size
	}
	if len(s.segments) > 0 {
		err = s.recoverLastSegment(lastBoot != s.boot)
	}
	return s, err
}

// recoverLastSegment counts its frames. Append never returned success for a truncated frame, so discarding one
// loses nothing.
func (s *Spool) recoverLastSegment(rebooted bool) error {
	last := s.segments[len(s.segments)-1]
	data, err := os.ReadFile(last.path)
	if err != nil {
		return err
	}
	count, size := measureValidFrames(data)
	s.nextFrame = last.first + count
	s.backlogBytes -= last.size - size
	last.size = size
	if rest := data[size:]; rebooted || ledgerapi.ParseFrameSize(rest) <= int64(len(rest)) {
		s.nextFrame += lostFrameGap
	}
	return nil
}

// measureValidFrames returns the count and total size of the valid frames at the start of data.
func measureValidFrames(data []byte) (count, size int64) {
	for {
		_, length := ledgerapi.ParseFrame(data[size:])
		if length == 0 {
			return count, size
		}
		count++
		size += int64(length)
	}
}

// ID returns the spool's identifier, which is stable while its files exist.
func (s *Spool) ID() string { return s.id }

// Size returns the number of the next frame, and how many bytes are not acknowledged.
func (s *Spool) Size() (next, backlogBytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nextFrame, s.backlogBytes
}

func (s *Spool) rotateSegment() error {
	path := filepath.Join(s.dir, fmt.Sprintf(nameFormat, formatVersion, s.id, s.nextFrame, s.boot))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return fmt.Errorf("writing the audit spool: %w", err)
	}
	if s.file != nil {
		_ = s.file.Close()
	}
	s.file = file
	// A last segment with no frames has the same name.
	if count := len(s.segments); count == 0 || s.segments[count-1].path != path {
		s.segments = append(s.segments, &segment{path: path, first: s.nextFrame})
	}
	return nil
}

// Read returns the oldest frames that are not acknowledged: as many as fit in buffer, or one that does not.
// With none waiting, the batch is empty and starts at the next number.
func (s *Spool) Read(buffer []byte) (Batch, error) {
	s.mu.Lock()
	err := s.deleteAcknowledgedSegments()
	seg := segment{first: s.nextFrame}
	if len(s.segments) > 0 && s.segments[0].acknowledgedBytes < s.segments[0].size {
		seg = *s.segments[0]
	}
	s.mu.Unlock()
	remainingBytes := seg.size - seg.acknowledgedBytes
	if err != nil || remainingBytes == 0 {
		return Batch{First: seg.first}, err
	}
	data, err := readAt(seg.path, buffer[:min(int64(len(buffer)), remainingBytes)], seg.acknowledgedBytes)
	if size := ledgerapi.ParseFrameSize(data); err == nil && size > int64(len(data)) && size <= remainingBytes {
		data, err = readAt(seg.path, make([]byte, size), seg.acknowledgedBytes)
	}
	count, size := measureValidFrames(data)
	batch := Batch{First: seg.first, Count: count, Data: data[:size]}
	if count == 0 {
		batch.corruptBytes = remainingBytes
	}
	return batch, err
}

// readAt treats a segment that is missing or truncated as corrupt, since a retry would fail too.
func readAt(path string, buffer []byte, offset int64) ([]byte, error) {
	file, err := os.Open(path)
	size := 0
	if err == nil {
		defer file.Close()
		size, err = file.ReadAt(buffer, offset)
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, io.EOF) {
		err = nil
	}
	return buffer[:size], err
}

// Acknowledge drops the batch that Read last returned.
func (s *Spool) Acknowledge(batch Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := int64(len(batch.Data))
	if size == 0 && batch.corruptBytes == 0 {
		return nil
	}
	seg := s.segments[0]
	if batch.corruptBytes > 0 {
		// Frames that follow corrupt data cannot be numbered, so new ones are written to a new segment.
		size = seg.size - seg.acknowledgedBytes
		if len(s.segments) == 1 {
			if err := s.rotateSegment(); err != nil {
				return err
			}
		}
	}
	seg.first += batch.Count
	seg.acknowledgedBytes += size
	s.backlogBytes -= size
	return s.deleteAcknowledgedSegments()
}

// deleteAcknowledgedSegments removes the segments that are acknowledged. The last stays, since its name keeps the
// numbering.
func (s *Spool) deleteAcknowledgedSegments() error {
	if s.writeFailed && s.backlogBytes == 0 {
		if err := s.rotateSegment(); err != nil {
			return err
		}
	}
	for len(s.segments) > 1 && s.segments[0].acknowledgedBytes == s.segments[0].size {
		if err := os.Remove(s.segments[0].path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		s.segments = s.segments[1:]
	}
	return nil
}

// Seal makes all later Append calls fail.
func (s *Spool) Seal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		_ = s.file.Close()
	}
	s.sealed = true
	s.writeFailed = false
	s.file = nil
}

// Remove deletes a sealed spool whose frames are all acknowledged.
func (s *Spool) Remove() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seg := range s.segments {
		err = errors.Join(err, os.Remove(seg.path))
	}
	s.segments = nil
	return err
}
